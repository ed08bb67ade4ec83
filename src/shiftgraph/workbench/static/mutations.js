// Requests that change labels. They are sent one at a time, and displayed only once saved.

import { fetchImages, fetchJson } from "./api.js";
import { findClassName } from "./classes.js";
import { getElement } from "./dom.js";
import {
  advanceCursor,
  getSuggestion,
  page,
  renderGrid,
  restoreTargets,
  savingIds,
  updateLabels,
} from "./grid.js";
import { authoriseChanges } from "./guard.js";
import { handleRequestError, showError, showToast } from "./notifications.js";
import { setStatus } from "./status.js";
import { createSignal } from "./utils.js";

let requestQueue = Promise.resolve();
let queuedCount = 0;

/** Listeners receive the ids of the images that were changed. */
export const labelsSaved = createSignal();
export const labelsUndone = createSignal();
export const waitForMutations = () => requestQueue;

export async function refreshLabels() {
  updateLabels(await fetchImages(page.images.map(({ id }) => id)));
}

/**
 * Queue a request, and resolve to the ids of the images that it changed, or null if it failed.
 * `createBody` is called when the request is sent, so that it sees earlier requests' results.
 */
function sendMutation(endpoint, createBody, toastPrefix = "") {
  const saveStatus = getElement("save-status");
  queuedCount += 1;
  saveStatus.textContent = "Saving…";
  requestQueue = requestQueue.then(async () => {
    try {
      const { description, images, status } = await fetchJson(`api/${endpoint}`, createBody());
      setStatus(status);
      updateLabels(images);
      showError(null);
      showToast(toastPrefix + description);
      if (queuedCount === 1) saveStatus.textContent = "Saved";
      return images.map(({ id }) => id);
    } catch (error) {
      saveStatus.textContent = "Not saved";
      handleRequestError(error);
      await refreshLabels().catch(handleRequestError); // another tab may have caused the conflict
      return null;
    } finally {
      queuedCount -= 1;
    }
  });
  return requestQueue;
}

/** The only function that sends labels. Resolves to whether any were saved. */
async function saveChanges(requestedChanges) {
  const changes = await authoriseChanges(requestedChanges);
  if (!changes.length) return false;
  const ids = changes.map(({ image }) => image.id);
  for (const id of ids) savingIds.add(id);
  advanceCursor(requestedChanges.map(({ image }) => image));
  const changedIds = await sendMutation("label", () => ({
    changes: changes.map(({ image, label, source }) => ({
      id: image.id,
      label,
      previous_label: image.label,
      source,
    })),
  }));
  for (const id of ids) savingIds.delete(id);
  renderGrid();
  if (changedIds) labelsSaved.emit(changedIds);
  else restoreTargets(ids);
  return Boolean(changedIds);
}

/** Return how a label came about, which decides whether the model is evaluated against it. */
function getLabelSource(image, label) {
  if (page.kind === "blind_test") return "blind_test";
  if (page.kind === "cluster" || page.kind === "unknown") return "cluster";
  if (page.kind === "label_issue" && label === image.label) return "confirmed";
  return label === getSuggestion(image) ? "accepted" : "manual";
}

const createChange = (image, label) => ({ image, label, source: getLabelSource(image, label) });

export function assignLabel(images, text) {
  const label = findClassName(text) ?? text;
  return saveChanges(images.map((image) => createChange(image, label)));
}

export function acceptSuggestions(images) {
  const suggestedImages = images.filter(getSuggestion);
  return saveChanges(suggestedImages.map((image) => createChange(image, getSuggestion(image))));
}

export const confirmLabels = (images) =>
  saveChanges(images.map((image) => createChange(image, image.label)));

/** Remove the labels. In a blind test, record "can't tell" and keep any earlier label. */
export function removeLabels(images) {
  if (page.kind === "blind_test") {
    const getLabel = (image) => (image.is_blind_tested ? null : image.label);
    return saveChanges(
      images.map((image) => ({ image, label: getLabel(image), source: "undecidable" })),
    );
  }
  const labelledImages = images.filter(({ label }) => label);
  return saveChanges(labelledImages.map((image) => ({ image, label: null, source: "manual" })));
}

/** Send a request that may rename a class, and so change labels that its response omits. */
async function sendAndRefresh(endpoint, body, toastPrefix) {
  const changedIds = await sendMutation(endpoint, () => body, toastPrefix);
  if (changedIds?.length === 0) await refreshLabels();
  return changedIds ?? [];
}

export async function undo() {
  const changedIds = await sendAndRefresh("undo", {}, "Undone: ");
  restoreTargets(changedIds);
  labelsUndone.emit(changedIds);
}

export const redo = () => sendAndRefresh("redo", {}, "Redone: ");

export const renameClass = (oldName, newName, { allowMerge }) =>
  sendAndRefresh("rename", { old_name: oldName, new_name: newName, allow_merge: allowMerge });

addEventListener("beforeunload", (event) => {
  if (queuedCount) event.preventDefault();
});
