// Keyboard shortcuts. Letters are never shortcuts, because they start a class name.

import { assignLabelToTargets, runPrimaryAction } from "./action_bar.js";
import { openRenameDialog } from "./class_dialogs.js";
import { setInputText } from "./class_input.js";
import { UNKNOWN, findClassByShortcut } from "./classes.js";
import { getElement } from "./dom.js";
import { turnPage } from "./find_view.js";
import {
  focusGrid,
  getColumnCount,
  getCursorImage,
  getTargets,
  getVisibleLabel,
  isViewerOpen,
  moveCursor,
  page,
  selectImages,
  toggleSelection,
} from "./grid.js";
import { selectNextTaskKind, skipImages } from "./label_view.js";
import { acceptSuggestions, redo, removeLabels, undo } from "./mutations.js";
import { cycleView, getCurrentView } from "./router.js";
import { toggleViewer } from "./viewer.js";

const classInput = getElement("class-input");

/** Create a command that moves the cursor. An arrow key first only reveals an inactive one. */
const createMoveCommand = (getIndex) => (event) => {
  const onlyReveals = event.key.startsWith("Arrow") && !page.isCursorActive && !isViewerOpen();
  page.isCursorActive = true;
  moveCursor(onlyReveals ? page.cursorIndex : getIndex(), { extendSelection: event.shiftKey });
};

const MOVE_COMMANDS = {
  ArrowLeft: createMoveCommand(() => page.cursorIndex - 1),
  ArrowRight: createMoveCommand(() => page.cursorIndex + 1),
  ArrowUp: createMoveCommand(() => page.cursorIndex - getColumnCount()),
  ArrowDown: createMoveCommand(() => page.cursorIndex + getColumnCount()),
  Home: createMoveCommand(() => 0),
  End: createMoveCommand(() => page.images.length - 1),
};

const GRID_COMMANDS = {
  ...MOVE_COMMANDS,
  Enter: runPrimaryAction,
  " ": () => {
    page.isCursorActive = true;
    toggleSelection(page.cursorIndex);
  },
  Escape: () => (isViewerOpen() ? toggleViewer() : selectImages([])),
  Delete: () => removeLabels(getTargets()),
  Backspace: () => removeLabels(getTargets()),
  "=": () => acceptSuggestions(getTargets()),
  ".": toggleViewer,
  PageDown: () => (getCurrentView() === "find" ? turnPage(1) : skipImages()),
  PageUp: () => getCurrentView() === "find" && turnPage(-1),
  ",": selectNextTaskKind,
  F2: () => {
    const label = getVisibleLabel(getCursorImage());
    if (label && label !== UNKNOWN) openRenameDialog(label);
  },
};

const GLOBAL_COMMANDS = {
  "?": () => getElement("shortcuts").showModal(),
  "[": () => cycleView(-1),
  "]": () => cycleView(1),
  "/": () => {
    if (getCurrentView() !== "find") location.hash = "find";
    getElement("find-view").hidden = false; // now, so that the next key goes to the search box
    getElement("filters").elements.text.focus();
  },
};

const CLASS_INPUT_COMMANDS = {
  Enter: runPrimaryAction,
  Escape: () => {
    setInputText("");
    focusGrid();
  },
};

function findControlCommand({ key, shiftKey, target }) {
  const isEditingText = target.matches("input") && target.value !== "";
  if (isEditingText) return undefined;
  const selectAll = page.images.length > 0 && (() => selectImages(page.images));
  return { z: shiftKey ? redo : undo, y: redo, a: selectAll }[key.toLowerCase()];
}

function findCommand(event) {
  const { key, target } = event;
  // Many layouts type brackets with AltGr, which is reported as Ctrl and Alt together.
  if ((event.ctrlKey && !event.altKey) || event.metaKey) return findControlCommand(event);
  if (event.altKey && key.length > 1) return undefined; // the browser's Back and Forward
  if (target === classInput) return CLASS_INPUT_COMMANDS[key];
  if (target.matches("input, select")) return key === "Escape" && focusGrid;
  if (target.matches("a, button") && (key === "Enter" || key === " ")) return undefined;
  if (!page.images.length) return GLOBAL_COMMANDS[key];
  const className = findClassByShortcut(key);
  if (className) return () => assignLabelToTargets(className);
  return GLOBAL_COMMANDS[key] ?? GRID_COMMANDS[key];
}

const startsClassName = ({ key, target, ctrlKey, metaKey }) =>
  /^(\S|Dead|Process)$/u.test(key) && !ctrlKey && !metaKey && !target.matches("input, select");

addEventListener("keydown", (event) => {
  if (event.isComposing || document.querySelector(":modal")) return;
  const command = findCommand(event);
  if (command) {
    event.preventDefault();
    if (!event.repeat || event.key in MOVE_COMMANDS) command(event);
  } else if (startsClassName(event)) classInput.focus();
});

getElement("show-shortcuts").onclick = GLOBAL_COMMANDS["?"];
