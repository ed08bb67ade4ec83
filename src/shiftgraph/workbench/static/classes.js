// Class names, and each class's colour and keyboard shortcut.

import { createElement } from "./dom.js";
import { status } from "./status.js";

export const UNKNOWN = "unknown";
const SHORTCUT_KEYS = "1234567890";
const FIRST_HUE = 255;
const HUE_STEP = 137.5; // the golden angle, so that consecutive classes differ most

/** Return the form in which two spellings of one class are equal, as on the server. */
export const normaliseName = (name) =>
  name.normalize("NFKC").toLowerCase().replace(/[\s_]+/g, " ").trim().replace(/\.$/, "");

/** Return every label that can be assigned: the classes, then `unknown`. */
export const getClassNames = () => [...status.classes.map(({ name }) => name), UNKNOWN];

/** Return the existing class that `text` is a spelling of, if any. */
export const findClassName = (text) =>
  getClassNames().find((name) => normaliseName(name) === normaliseName(text));

/** Return the current name of the class that was called `name` at the event `eventId`. */
export function applyRenames(name, eventId) {
  return status.renames
    .filter((rename) => rename.event_id > eventId)
    .reduce((current, rename) => (current === rename.old_name ? rename.new_name : current), name);
}

const getClassIndex = (name) => status.classes.find((entry) => entry.name === name)?.index;

/**
 * Return the digit that assigns a class, or "". Once any class name starts with a digit, a digit
 * assigns only the class of exactly that name, and otherwise starts a name.
 */
export function getShortcut(name) {
  const numericNames = getClassNames().filter((className) => /^\d/.test(className));
  if (!numericNames.length) return SHORTCUT_KEYS[getClassIndex(name)] ?? "";
  const isUnambiguous = numericNames.filter((className) => className[0] === name).length === 1;
  return isUnambiguous ? name : "";
}

export function findClassByShortcut(key) {
  if (!/^\d$/.test(key)) return undefined;
  return getClassNames().find((name) => getShortcut(name) === key);
}

export function setClassColour(element, name) {
  const index = getClassIndex(name);
  if (index === undefined) element.style.removeProperty("--hue");
  else element.style.setProperty("--hue", (FIRST_HUE + HUE_STEP * index) % 360);
}

/** Return the elements that display a class: a colour swatch and its name. */
export function createClassBadge(name) {
  const hasColour = getClassIndex(name) !== undefined;
  const swatch = createElement("span", { className: hasColour ? "swatch" : "swatch empty" });
  setClassColour(swatch, name);
  return [swatch, createElement("span", { className: "class-name truncated" }, name)];
}
