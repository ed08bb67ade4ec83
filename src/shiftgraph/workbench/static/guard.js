// The one check that every label change must pass: no action may change an image that the user
// has not seen or selected.

import { showDialog } from "./dialog.js";
import { focusGrid, getVisibleLabel, page, scrollToImage } from "./grid.js";
import { showToast } from "./notifications.js";
import { formatCount, formatNames, formatNumber } from "./utils.js";
import { isOnScreen, wasSeen } from "./visibility.js";

const DOUBLE_PRESS_INTERVAL_MS = 500; // the default double-click time of Windows and macOS
const DOUBLE_CLICK_RADIUS_PX = 16;
const MAX_LISTED_LABELS = 5;

let currentInput = null; // the key press or click that is being handled
let isDoublePress = false;

function isRepetition(previous, event) {
  if (previous?.type !== event.type) return false;
  if (event.timeStamp - previous.timeStamp > DOUBLE_PRESS_INTERVAL_MS) return false;
  if (event.type === "keydown") return event.key === "Enter" && previous.key === "Enter";
  const distance = Math.hypot(event.clientX - previous.clientX, event.clientY - previous.clientY);
  return distance <= DOUBLE_CLICK_RADIUS_PX;
}

function recordInput(event) {
  const isKeyboardClick = event.type === "click" && event.detail === 0;
  if (isKeyboardClick) {
    // Assistive technology sends such a click with no key press before it.
    const followsKey = event.timeStamp - currentInput?.timeStamp <= DOUBLE_PRESS_INTERVAL_MS;
    if (followsKey) return;
  }
  isDoublePress = !isKeyboardClick && isRepetition(currentInput, event);
  currentInput = event;
}
addEventListener("keydown", recordInput, { capture: true });
addEventListener("click", recordInput, { capture: true });

/** Return whether the current input is the second half of a double click or a double Enter. */
export const isRepeatedInput = () => isDoublePress;

/**
 * Resolve to the changes that may be saved: all, some or none of `changes`.
 * Call it while handling the user's input. A change is {image, label, source}.
 */
export async function authoriseChanges(changes) {
  if (!changes.length || isDoublePress) return [];
  const images = changes.map(({ image }) => image);
  // The input's own time is used, because a busy page can handle it after new images appeared.
  const unseenImages = images.filter(({ id }) => !wasSeen(id, currentInput.timeStamp));
  const areSelected = images.every(({ id }) => page.selectedIds.has(id));
  if (!areSelected) {
    // A single image is the cursor's, which the user may have scrolled away from.
    const hiddenImage = (images.length === 1 ? images : unseenImages).find(
      ({ id }) => !isOnScreen(id),
    );
    if (hiddenImage) {
      scrollToImage(hiddenImage, "start");
      showToast(`Nothing was changed. ${images.length > 1 ? "See the rest" : "See it"} first.`);
      return [];
    }
    if (unseenImages.length) {
      showToast("Nothing was changed. Look at the new images first.");
      return [];
    }
  }
  return confirmChanges(changes, unseenImages.length);
}

/** Ask before changing unseen images, several existing labels, or one that a blind test hides. */
async function confirmChanges(changes, unseenCount) {
  const overwrites = changes.filter(({ image, label }) => image.label && image.label !== label);
  const isInPlainView = changes.length === 1 && getVisibleLabel(changes[0].image);
  if (!unseenCount && (!overwrites.length || isInPlainView)) return changes;

  const unseenText = unseenCount
    ? `${formatNumber(unseenCount)} of the selected images have not been on screen.`
    : "";
  const choice = await showDialog(describeChanges(changes, overwrites, unseenText));
  focusGrid();
  if (choice !== "keep") return choice === "change" ? changes : [];
  if (page.kind !== "blind_test") return changes.filter((change) => !overwrites.includes(change));
  // In a blind test, the label that is kept becomes the ground truth.
  return changes.map((change) => ({ ...change, label: change.image.label ?? change.label }));
}

/** Return the dialog's content. Its default button never replaces or removes a label. */
function describeChanges(changes, overwrites, unseenText) {
  if (!overwrites.length) {
    const title = `Label ${formatCount(changes.length, "image")}?`;
    return { title, text: unseenText, buttons: { "": "Cancel", change: "Label them" } };
  }
  const currentLabels = formatNames(overwrites.map(({ image }) => image.label), MAX_LISTED_LABELS);
  const text = `Currently ${currentLabels}. ${unseenText}`;
  if (changes.every(({ label }) => label === null)) {
    const title = `Remove ${formatCount(overwrites.length, "label")}?`;
    return { title, text, buttons: { "": "Cancel", change: "Remove" } };
  }
  const verb = overwrites.length > 1 ? "have" : "has";
  return {
    title: `${formatCount(overwrites.length, "image")} already ${verb} a label`,
    text,
    buttons: {
      keep: overwrites.length < changes.length ? "Label only the others" : "Keep it",
      change: `Change to ${formatNames(overwrites.map(({ label }) => label), MAX_LISTED_LABELS)}`,
    },
  };
}
