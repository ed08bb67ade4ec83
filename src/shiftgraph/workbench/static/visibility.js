// Which images of the current page the user has seen.
//
// An image counts as seen once it has loaded and its centre has stayed on screen for
// MIN_VIEW_DURATION_MS, in the grid or in the large view.

import { createSignal } from "./utils.js";

const MIN_VIEW_DURATION_MS = 400;
const POLL_INTERVAL_MS = 50;

const seenTimes = new Map(); // image id -> when it came to count as seen
const visibleSinceTimes = new Map(); // image id -> when it came on screen
export const visibilityChanged = createSignal();

/** Return the elements that hold an <img>, or its error message, and carry its image id. */
const getFrames = () => [...document.querySelectorAll("[data-image-id]")];
const getImageId = (frame) => Number(frame.dataset.imageId);

function isFrameOnScreen(frame) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  // Hit testing skips what is scrolled out of view, and what a dialog or the large view made inert.
  return document.elementsFromPoint(left + width / 2, top + height / 2).includes(frame);
}

function isFrameLoaded(frame) {
  const image = frame.querySelector("img");
  return !image || (image.complete && image.naturalWidth > 0);
}

export const isOnScreen = (id) =>
  getFrames().some((frame) => getImageId(frame) === id && isFrameOnScreen(frame));

/** Return whether the image had been seen at `time`, on the clock of `performance.now()`. */
export const wasSeen = (id, time = Infinity) => seenTimes.has(id) && seenTimes.get(id) <= time;

export function resetVisibility() {
  seenTimes.clear();
  visibleSinceTimes.clear();
}

/** Count an image as seen because the user clicked on it. */
export function markClickedAsSeen(frame) {
  if (isFrameLoaded(frame)) seenTimes.set(getImageId(frame), 0);
}

function updateVisibility() {
  if (document.hidden) return visibleSinceTimes.clear();
  const now = performance.now();
  const visibleIds = getFrames()
    .filter((frame) => !seenTimes.has(getImageId(frame)))
    .filter((frame) => isFrameLoaded(frame) && isFrameOnScreen(frame))
    .map(getImageId);
  const hadVisibleImages = visibleSinceTimes.size > 0;
  for (const id of visibleSinceTimes.keys()) {
    if (!visibleIds.includes(id)) visibleSinceTimes.delete(id);
  }
  for (const id of visibleIds) {
    if (!visibleSinceTimes.has(id)) visibleSinceTimes.set(id, now);
    if (now - visibleSinceTimes.get(id) >= MIN_VIEW_DURATION_MS) seenTimes.set(id, now);
  }
  if (hadVisibleImages || visibleIds.length) visibilityChanged.emit();
}

setInterval(updateVisibility, POLL_INTERVAL_MS);
