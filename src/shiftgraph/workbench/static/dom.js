// DOM helpers. Elements are built from nodes and strings, never from markup, so that class names
// and file names are always displayed as text.

export const getElement = (id) => document.getElementById(id);

/** Create an element. Falsy children are omitted, so a child can be conditional. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ICON_PATHS = {
  enlarge: "M9 2h5v5M7 14H2V9M14 2 9.5 6.5M2 14l4.5-4.5",
  pencil: "m2 14 1-4 8-8 3 3-8 8zM9.5 3.5l3 3",
};

export function createIcon(name) {
  const path = document.createElementNS(SVG_NAMESPACE, "path");
  path.setAttribute("d", ICON_PATHS[name]);
  const icon = document.createElementNS(SVG_NAMESPACE, "svg");
  icon.setAttribute("viewBox", "0 0 16 16");
  icon.classList.add("icon");
  icon.append(path);
  return icon;
}

const renderedStates = new WeakMap();

/** Record `state` as what `element` displays, and return whether it differs from the last one. */
export function updateRenderedState(element, state) {
  const previousState = renderedStates.get(element);
  renderedStates.set(element, JSON.stringify(state));
  return renderedStates.get(element) !== previousState;
}

/** Rebuild the children of `parent` if `state` changed, and keep the keyboard focus position. */
export function renderIfChanged(parent, state, createChildren) {
  if (!updateRenderedState(parent, state)) return;
  const getControls = () => [...parent.querySelectorAll("a, button")];
  const focusedIndex = getControls().indexOf(document.activeElement);
  parent.replaceChildren(...createChildren().filter(Boolean));
  getControls()[focusedIndex]?.focus({ preventScroll: true });
}
