// The current page of images, with its cursor and selection.
// Background work on the server never adds, removes or reorders its images.

import { applyRenames, getClassNames } from "./classes.js";
import { getElement } from "./dom.js";
import { statusChanged } from "./status.js";
import { createTile, renderTile } from "./tile.js";
import { createSignal } from "./utils.js";
import { resetVisibility, visibilityChanged, wasSeen } from "./visibility.js";

const MAX_SHORT_PAGE_SIZE = 6;

export const page = {
  kind: null, // the kind of a labelling task, or "find"
  images: [],
  suggestions: {}, // image id -> class name at the event `eventId`
  eventId: 0, // the latest label event when the page was created
  isBatch: false, // whether a class applies to the whole page when nothing is selected
  selectedIds: new Set(),
  cursorIndex: 0,
  isCursorActive: false, // whether the cursor is shown, and so is a target unless `isBatch`
};
export const savingIds = new Set();
export const pageChanged = createSignal();

const getTiles = () => [...getElement("tiles").children];
export const isViewerOpen = () => getElement("viewer").open;

/** Replace the page. `content` is a task from the server, a page of Find, or {} for no images. */
export function showPage(content) {
  const shouldFocus = !document.activeElement.matches("dialog[open] *, #filters *, #class-input");
  page.kind = content.kind ?? null;
  page.images = content.images ?? [];
  page.suggestions = content.suggestions ?? {};
  page.eventId = content.event_id ?? 0;
  page.isBatch = content.is_batch ?? false;
  page.selectedIds = new Set(content.selectedIds);
  page.cursorIndex = content.cursorIndex ?? Math.max(0, page.images.findIndex(isPending));
  page.isCursorActive = page.kind !== "find" && !page.isBatch;
  resetVisibility();
  getElement("grid").hidden = !page.images.length;
  getElement("tiles").classList.toggle("short", page.images.length <= MAX_SHORT_PAGE_SIZE);
  getElement("tiles").replaceChildren(...page.images.map(createTile));
  document.querySelector("main").scrollTop = 0;
  renderGrid();
  if (shouldFocus) focusGrid();
}

/** Remove the selected images in place, so that the task that holds the array loses them too. */
export function removeSelectedImages() {
  for (const [index, tile] of [...getTiles().entries()].reverse()) {
    if (!page.selectedIds.delete(page.images[index].id)) continue;
    page.images.splice(index, 1);
    tile.remove();
  }
  page.cursorIndex = page.images.findIndex(isPending);
  page.isCursorActive = !page.isBatch;
  renderGrid();
  focusGrid();
}

/** Copy new labels into the page. Suggestions stay as first shown, so none changes unnoticed. */
export function updateLabels(updatedImages) {
  const updatesById = new Map(updatedImages.map((image) => [image.id, image]));
  for (const image of page.images) {
    const { label, is_blind_tested, event_id } = updatesById.get(image.id) ?? image;
    Object.assign(image, { label, is_blind_tested, event_id });
  }
  renderGrid();
}

/** Return whether the page still needs a decision about `image`. */
export function isPending(image) {
  if (savingIds.has(image.id)) return false;
  if (page.kind === "blind_test") return !image.is_blind_tested;
  if (page.kind === "label_issue") return image.event_id <= page.eventId;
  return !image.label;
}

/** Return the label to display. A blind test hides an earlier label, which would be a hint. */
export const getVisibleLabel = (image) =>
  page.kind === "blind_test" && !image.is_blind_tested ? null : image.label;

export function getSuggestion(image) {
  if (page.kind !== "find" && !isPending(image)) return null;
  const name = applyRenames(page.suggestions[image.id], page.eventId);
  return name !== image.label && getClassNames().includes(name) ? name : null;
}

export const getCursorImage = () => page.images[page.cursorIndex];

/** Return the images that a class would be assigned to. */
export function getTargets() {
  if (!page.images.length) return [];
  if (isViewerOpen()) return [getCursorImage()];
  if (page.selectedIds.size) return page.images.filter(({ id }) => page.selectedIds.has(id));
  if (page.isBatch) return page.images.filter(isPending);
  return page.isCursorActive ? [getCursorImage()] : [];
}

export function renderGrid() {
  const isCursorTarget = page.isCursorActive && !page.isBatch && !page.selectedIds.size;
  getTiles().forEach((tile, index) => {
    const image = page.images[index];
    const isUndecidable = page.kind === "blind_test" && image.is_blind_tested && !image.label;
    renderTile(tile, image, {
      label: isUndecidable ? "can't tell" : getVisibleLabel(image),
      suggestion: getSuggestion(image),
      isSelected: page.selectedIds.has(image.id),
      isFocusable: index === page.cursorIndex,
      hasCursor: index === page.cursorIndex && isCursorTarget,
      isSaving: savingIds.has(image.id),
      isSeen: wasSeen(image.id),
    });
  });
  pageChanged.emit();
}

/** Give the keyboard focus to the images, so that the shortcuts apply to them. */
export function focusGrid() {
  let element = getElement("grid");
  if (isViewerOpen()) element = getElement("viewer");
  else if (page.isCursorActive) element = getTiles()[page.cursorIndex];
  element?.focus({ preventScroll: true });
}

export const getColumnCount = () =>
  getComputedStyle(getElement("tiles")).gridTemplateColumns.split(" ").length;
export const getTileIndex = (element) => getTiles().indexOf(element.closest(".tile"));

export function scrollToImage(image, block) {
  getTiles()[page.images.indexOf(image)].scrollIntoView({ block });
}

export function moveCursor(index, { extendSelection = false } = {}) {
  if (!page.images[index]) return;
  if (extendSelection) {
    const [first, last] = [Math.min(page.cursorIndex, index), Math.max(page.cursorIndex, index)];
    for (const { id } of page.images.slice(first, last + 1)) page.selectedIds.add(id);
  }
  page.cursorIndex = index;
  renderGrid();
  focusGrid();
  scrollToImage(page.images[index], "nearest");
}

export function toggleSelection(index) {
  const { id } = page.images[index];
  if (!page.selectedIds.delete(id)) page.selectedIds.add(id);
  moveCursor(index);
}

export function selectImages(images) {
  page.selectedIds = new Set(images.map(({ id }) => id));
  renderGrid();
}

/** Make the page's images with these ids the targets again, after an undo or a failed change. */
export function restoreTargets(ids) {
  const images = page.images.filter(({ id }) => ids.includes(id));
  if (!images.length) return;
  page.selectedIds.clear();
  moveCursor(page.images.indexOf(images[0]));
  const targets = getTargets();
  const areTargets = targets.length === images.length && targets.every((t) => images.includes(t));
  if (!areTargets && !isViewerOpen()) selectImages(images);
}

/** Deselect the images that were just labelled, and move the cursor to the next one to label. */
export function advanceCursor(labelledImages) {
  for (const { id } of labelledImages) page.selectedIds.delete(id);
  if (page.kind === "find") {
    const isStepping = labelledImages.length === 1 && (page.isCursorActive || isViewerOpen());
    if (isStepping) moveCursor(page.cursorIndex + 1);
  } else {
    const nextIndex = page.images.findIndex(
      (image, index) => index >= page.cursorIndex && isPending(image),
    );
    moveCursor(nextIndex >= 0 ? nextIndex : page.images.findIndex(isPending));
  }
  renderGrid();
}

visibilityChanged.subscribe(renderGrid);
statusChanged.subscribe(renderGrid); // a renamed class changes the suggestions
