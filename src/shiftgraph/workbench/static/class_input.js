// The text box for a class name, with its completion list.
//
// Enter uses the text as typed unless an option is highlighted, so "cat" never becomes
// "caterpillar". A single digit stands for the class with that shortcut, and a second option
// offers the digit as a new class.

import {
  createClassBadge,
  findClassByShortcut,
  findClassName,
  getClassNames,
  normaliseName,
} from "./classes.js";
import { createElement, getElement } from "./dom.js";
import { createSignal, loadSessionValue, saveSessionValue } from "./utils.js";

const MAX_OPTION_COUNT = 6;
const input = getElement("class-input");
let options = [];
let highlightedIndex = -1;

export const typedNameChanged = createSignal();
/** Listeners receive the name of the option that was clicked. */
export const optionClicked = createSignal();

export const getTypedName = () => options[highlightedIndex] ?? input.value.trim();

export function setInputText(text) {
  input.value = text;
  updateOptions();
}

export const restoreInputText = () => setInputText(loadSessionValue("class-input") ?? "");

function findCompletions(text) {
  const getMatchIndex = (name) => normaliseName(name).indexOf(normaliseName(text));
  return getClassNames()
    .filter((name) => text && getMatchIndex(name) >= 0)
    .sort((a, b) => getMatchIndex(a) - getMatchIndex(b) || a.length - b.length)
    .slice(0, MAX_OPTION_COUNT);
}

function updateOptions() {
  const text = input.value.trim();
  const shortcutClass = findClassByShortcut(text);
  const isShortcut = Boolean(shortcutClass) && shortcutClass !== text;
  options = isShortcut ? [shortcutClass, text] : findCompletions(text);
  highlightedIndex = isShortcut ? 0 : -1;
  saveSessionValue("class-input", input.value);
  renderOptions();
}

const canComplete = () => options.length > 0 && !findClassName(input.value);
const getCompletionIndex = () => Math.max(highlightedIndex, 0);

function createOption(name, index) {
  const option = createElement(
    "li",
    { id: `class-option-${index}`, role: "option", ariaSelected: index === highlightedIndex },
    ...(findClassName(name) ? createClassBadge(name) : [`New class “${name}”`]),
    index === getCompletionIndex() && canComplete() && createElement("kbd", {}, "Tab"),
  );
  option.onmousedown = (event) => event.preventDefault(); // a blur would close the list first
  option.onclick = () => optionClicked.emit(name);
  return option;
}

function renderOptions() {
  const optionElements = options.map(createOption);
  const isExpanded = options.length > 0 && document.activeElement === input;
  getElement("class-options").replaceChildren(...optionElements);
  getElement("class-options").hidden = !isExpanded;
  input.ariaExpanded = isExpanded;
  input.setAttribute("aria-activedescendant", optionElements[highlightedIndex]?.id ?? "");
  typedNameChanged.emit();
}

input.oninput = updateOptions;
input.onfocus = input.onblur = renderOptions;
input.onkeydown = (event) => {
  if (event.key === "ArrowDown" && options.length) {
    highlightedIndex = (highlightedIndex + 1) % options.length;
  } else if (event.key === "ArrowUp" && options.length) {
    highlightedIndex = (getCompletionIndex() + options.length - 1) % options.length;
  } else if (event.key === "Tab" && !event.shiftKey && canComplete()) {
    setInputText(options[getCompletionIndex()]);
  } else return;
  event.preventDefault();
  renderOptions();
};
