// The bar below the images. Its primary button always says what Enter will do.

import { getTypedName, optionClicked, setInputText, typedNameChanged } from "./class_input.js";
import { findClassName } from "./classes.js";
import { getElement } from "./dom.js";
import {
  focusGrid,
  getSuggestion,
  getTargets,
  isPending,
  isViewerOpen,
  page,
  pageChanged,
  scrollToImage,
} from "./grid.js";
import { isRepeatedInput } from "./guard.js";
import { canSkipSelection, showNextTask, skipImages } from "./label_view.js";
import { acceptSuggestions, assignLabel, confirmLabels, removeLabels } from "./mutations.js";
import { showToast } from "./notifications.js";
import { formatCount } from "./utils.js";
import { isOnScreen, wasSeen } from "./visibility.js";

const classInput = getElement("class-input");

export async function assignLabelToTargets(name) {
  if (isRepeatedInput()) return;
  const targets = getTargets();
  if (!targets.length) return showToast("Select some images first.");
  const typedText = classInput.value;
  setInputText("");
  focusGrid();
  const isSaved = await assignLabel(targets, name);
  if (isSaved || !typedText || classInput.value) return;
  // Selected, so that Enter tries the name again and typing replaces it.
  setInputText(typedText);
  classInput.focus();
  classInput.select();
}

/** Return the primary action as {caption, run, images}. Without `run` the button is disabled. */
function getPrimaryAction() {
  const targets = getTargets();
  const typedName = getTypedName();
  if (typedName) {
    const existingName = findClassName(typedName);
    const className = existingName ? `“${existingName}”` : `new class “${typedName}”`;
    if (!targets.length) return { caption: "Select images to label" };
    const run = () => assignLabelToTargets(typedName);
    return { caption: `Label ${targets.length} as ${className}`, run, images: targets };
  }

  const appliesToPage = page.kind !== "find" && !isViewerOpen() && !page.selectedIds.size;
  const images = (appliesToPage ? page.images : targets).filter(isPending).filter(getSuggestion);
  if (images.length && page.kind === "label_issue") {
    const caption = `Keep ${formatCount(images.length, "label")}`;
    return { caption, run: () => confirmLabels(images), images };
  }
  if (images.length) {
    const names = new Set(images.map(getSuggestion));
    const caption =
      names.size === 1
        ? `Accept “${[...names][0]}” for ${formatCount(images.length, "image")}`
        : `Accept ${formatCount(images.length, "suggestion")}`;
    return { caption, run: () => acceptSuggestions(images), images };
  }

  const isComplete = page.kind !== "find" && page.images.length && !page.images.some(isPending);
  if (isComplete) return { caption: "Next", run: () => showNextTask() };
  if (!targets.length) return { caption: "Select images to label" };
  const caption = targets.length > 1 ? `Name these ${targets.length}` : "Name this image";
  return { caption, run: () => classInput.focus(), images: targets };
}

/** Return the primary action, or scrolling if that action would include images not yet shown. */
function getAvailableAction() {
  const action = getPrimaryAction();
  const hiddenImage = action.images?.find(
    ({ id }) => !page.selectedIds.has(id) && !wasSeen(id) && !isOnScreen(id),
  );
  if (!hiddenImage || action.images.length === 1) return action;
  return { caption: "See the rest", run: () => scrollToImage(hiddenImage, "start") };
}

export function runPrimaryAction() {
  if (!isRepeatedInput()) getAvailableAction().run?.();
}

function renderActionBar() {
  const { caption, run } = getAvailableAction();
  getElement("primary-action").firstChild.textContent = caption;
  getElement("primary-action").disabled = !run;

  const isBlindTest = page.kind === "blind_test";
  getElement("remove-label").textContent = isBlindTest ? "Can't tell" : "Remove label";
  getElement("remove-label").hidden = !isBlindTest && !getTargets().some(({ label }) => label);

  getElement("skip").hidden = page.kind === "find";
  getElement("skip").disabled = !page.images.length;
  getElement("skip").firstChild.textContent = canSkipSelection()
    ? `Skip ${page.selectedIds.size} selected`
    : "Skip";
}

pageChanged.subscribe(renderActionBar);
typedNameChanged.subscribe(renderActionBar);
optionClicked.subscribe(assignLabelToTargets);
getElement("primary-action").onclick = runPrimaryAction;
getElement("remove-label").onclick = () => removeLabels(getTargets());
getElement("skip").onclick = () => isRepeatedInput() || skipImages();
