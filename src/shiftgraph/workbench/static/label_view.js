// The Label view: one task after another, as the server schedules them.

import { fetchImages, fetchJson } from "./api.js";
import { createElement, getElement, renderIfChanged } from "./dom.js";
import {
  isPending,
  page,
  pageChanged,
  removeSelectedImages,
  restoreTargets,
  savingIds,
  showPage,
} from "./grid.js";
import { labelsSaved, labelsUndone, waitForMutations } from "./mutations.js";
import { handleRequestError, showToast } from "./notifications.js";
import { status, statusChanged } from "./status.js";
import { TASK_CAPTIONS, describeTask } from "./task_text.js";
import { formatCount, loadSessionValue, saveSessionValue, sleep } from "./utils.js";

const MAX_HISTORY_LENGTH = 50;
const RETRY_INTERVAL_MS = 200;

let task = loadSessionValue("task");
let selectedKind = null; // null lets the server choose
let requestId = 0; // incremented to discard the response to an earlier request
let isIdle = false; // whether the server had no task to offer
const taskHistory = []; // completed tasks, which an undo returns to

const isViewOpen = () => document.body.dataset.view === "label";

export function openView() {
  if (task) return restoreTask(task);
  if (status.review_count !== null && !taskHistory.length) selectedKind ??= "review";
  return showNextTask();
}

export function closeView() {
  requestId += 1;
}

function renderHeading({ title, description, instruction = "" }) {
  getElement("task-title").textContent = title;
  getElement("task-description").textContent = description;
  getElement("task-instruction").textContent = instruction;
}

function showTask(newTask) {
  task = newTask;
  renderHeading(describeTask(task));
  showPage(task);
  renderKindButtons();
}

function showMessage(title, description) {
  renderHeading({ title, description });
  renderKindButtons();
}

/** Show an earlier task again, with its images' current labels. */
async function restoreTask(earlierTask) {
  const currentRequestId = ++requestId;
  const images = await fetchImages(earlierTask.images.map(({ id }) => id));
  if (currentRequestId !== requestId) return;
  isIdle = false;
  showTask({ ...earlierTask, images });
}

export async function showNextTask(skippedIds = []) {
  const currentRequestId = ++requestId;
  if (task) taskHistory.push(task);
  if (taskHistory.length > MAX_HISTORY_LENGTH) taskHistory.shift();
  task = null;
  isIdle = false;
  saveSessionValue("task", null);
  showPage({});
  await waitForMutations();
  while (currentRequestId === requestId) {
    const body = { kind: selectedKind, skipped_ids: skippedIds };
    const response = await fetchJson("api/next", body).catch(handleRequestError);
    if (currentRequestId !== requestId) return;
    if (response?.task) return showTask(response.task);
    if (!response || response.is_pending) {
      showMessage("Analysing your images…", "The next ones to label will appear in a moment.");
      await sleep(RETRY_INTERVAL_MS);
    } else if (selectedKind && selectedKind !== "review") {
      showToast(`Nothing more under “${TASK_CAPTIONS[selectedKind]}”.`);
      selectedKind = null;
    } else return showIdleMessage();
    if (response) skippedIds = [];
  }
}

function showIdleMessage() {
  isIdle = true;
  if (selectedKind === "review") {
    const description =
      "Every readable image is either verified or accepted by the model. " +
      "Download the results table from Model.";
    return showMessage("Nothing is left to review", description);
  }
  const unlabelledCount = status.image_count - status.labelled_count;
  const progress = unlabelledCount
    ? `Find lists the ${formatCount(unlabelledCount, "image")} with no label.`
    : "Every image has a label.";
  showMessage("Nothing to label now", `${progress} Model shows the model's accuracy.`);
}

/** Return whether Skip removes only the selected images. A blind test must stay a random sample. */
export const canSkipSelection = () =>
  page.kind !== "blind_test" &&
  page.selectedIds.size > 0 &&
  page.images.some((image) => isPending(image) && !page.selectedIds.has(image.id));

/** Remove the selected images from the page, or go to the next task if none is selected. */
export function skipImages() {
  if (!task || !isViewOpen()) return;
  if (canSkipSelection()) removeSelectedImages();
  else showNextTask(page.images.map(({ id }) => id));
}

/** Stay with one kind of task. Null lets the server choose. */
export function selectTaskKind(kind) {
  selectedKind = kind;
  if (!isViewOpen()) {
    task = null;
    location.hash = "label";
  } else if (!task || (kind !== null && kind !== task.kind)) showNextTask();
  renderKindButtons();
}

export function selectNextTaskKind() {
  const kinds = [null, ...status.available_tasks];
  selectTaskKind(kinds[(kinds.indexOf(selectedKind) + 1) % kinds.length]);
}

function renderKindButtons() {
  const buttons = [[null, "Recommended"], ...Object.entries(TASK_CAPTIONS)]
    .filter(([kind]) => kind !== "review" || status.review_count !== null)
    .map(([kind, caption]) => ({
      kind,
      caption,
      isEnabled: [null, selectedKind, task?.kind, ...status.available_tasks].includes(kind),
    }));
  renderIfChanged(getElement("task-kinds"), [buttons, selectedKind], () =>
    buttons.map(({ kind, caption, isEnabled }) => {
      const properties = { ariaPressed: kind === selectedKind, disabled: !isEnabled };
      return createElement("button", { ...properties, onclick: () => selectTaskKind(kind) }, caption);
    }),
  );
}

const containsAny = (images, ids) => images.some(({ id }) => ids.includes(id));

labelsSaved.subscribe((ids) => {
  const isComplete = !savingIds.size && !page.images.some(isPending);
  if (isViewOpen() && task && containsAny(page.images, ids) && isComplete) showNextTask();
});

labelsUndone.subscribe((ids) => {
  if (!isViewOpen() || containsAny(page.images, ids)) return;
  const historyIndex = taskHistory.findLastIndex(({ images }) => containsAny(images, ids));
  if (historyIndex < 0) return;
  const [earlierTask] = taskHistory.splice(historyIndex);
  restoreTask(earlierTask).then(() => restoreTargets(ids));
});

pageChanged.subscribe(() => {
  if (task?.images !== page.images) return;
  Object.assign(task, { selectedIds: [...page.selectedIds], cursorIndex: page.cursorIndex });
  saveSessionValue("task", task);
});

statusChanged.subscribe((previousStatus) => {
  renderKindButtons();
  if (task) renderHeading(describeTask(task));
  const hasNewTasks = String(previousStatus?.available_tasks) !== String(status.available_tasks);
  if (isIdle && isViewOpen() && hasNewTasks) showNextTask();
});
