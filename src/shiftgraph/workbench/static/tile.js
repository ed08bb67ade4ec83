// One image of the grid, with its label or the class that is suggested for it.

import { fetchImageError } from "./api.js";
import { createClassBadge, setClassColour } from "./classes.js";
import { createElement, createIcon, renderIfChanged, updateRenderedState } from "./dom.js";
import { status } from "./status.js";

/** Create an <img> that replaces itself with the cause if it cannot be loaded. */
export function createImageElement(image, { isLarge = false } = {}) {
  const src = `image/${image.id}${isLarge ? "?large=true" : ""}`;
  const element = createElement("img", { src, alt: isLarge ? image.name : "", draggable: false });
  element.onerror = async () => {
    const message = await fetchImageError(image.id);
    element.replaceWith(createElement("p", { className: "muted" }, message));
  };
  return element;
}

export function createTile(image) {
  const frame = createElement(
    "div",
    { className: "frame" },
    createImageElement(image),
    createElement("div", { className: "overlay" }),
  );
  frame.dataset.imageId = image.id;
  const zoomButton = createElement(
    "button",
    { className: "zoom", tabIndex: -1, ariaLabel: "Large view", title: "Large view (.)" },
    createIcon("enlarge"),
  );
  return createElement(
    "div",
    { className: "tile", role: "gridcell", title: image.name },
    frame,
    createElement("div", { className: "caption" }),
    createElement("span", { className: "checkmark" }),
    zoomButton,
  );
}

function createSuggestionButton(suggestion) {
  return createElement(
    "button",
    { className: "suggestion", tabIndex: -1, title: `Accept “${suggestion}” (=)` },
    createElement("span", { className: "truncated" }, `${suggestion}?`),
  );
}

export function renderTile(tile, image, state) {
  if (!updateRenderedState(tile, state)) return;
  const { label, suggestion } = state;
  tile.ariaSelected = state.isSelected;
  tile.tabIndex = state.isFocusable ? 0 : -1;
  tile.classList.toggle("cursor", state.hasCursor);
  tile.classList.toggle("saving", state.isSaving);
  tile.classList.toggle("seen", state.isSeen);
  tile.classList.toggle("labelled", Boolean(label));
  setClassColour(tile, label);
  tile.ariaLabel = [
    image.name,
    image.site,
    label && `labelled ${label}`,
    suggestion && `suggested ${suggestion}`,
  ]
    .filter(Boolean)
    .join(", ");

  // A suggestion goes in the caption, or over the image if the caption holds a label.
  renderIfChanged(tile.querySelector(".caption"), [label, suggestion], () => [
    ...(label ? createClassBadge(label) : [suggestion && createSuggestionButton(suggestion)]),
    createElement(
      "small",
      { className: "truncated" },
      status.sites.length > 1 ? image.site : image.name,
    ),
  ]);
  renderIfChanged(tile.querySelector(".overlay"), [label, suggestion], () => [
    label && suggestion && createSuggestionButton(suggestion),
  ]);
}
