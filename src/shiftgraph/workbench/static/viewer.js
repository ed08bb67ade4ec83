// The large view of the image at the cursor.
//
// Panels extend it by subscribing to `viewerImageChanged`. A panel can add a section to
// "#viewer .details", or an element to "#viewer figure", which stacks its children over the image.

import { UNKNOWN, createClassBadge } from "./classes.js";
import { createElement, getElement, renderIfChanged } from "./dom.js";
import {
  focusGrid,
  getCursorImage,
  getSuggestion,
  getVisibleLabel,
  moveCursor,
  page,
  pageChanged,
  renderGrid,
} from "./grid.js";
import { status } from "./status.js";
import { createImageElement } from "./tile.js";
import { createSignal, formatPercent } from "./utils.js";

const MAX_DISPLAYED_CONFIDENCE = 0.99; // so that rounding never claims certainty

const viewer = getElement("viewer");
const figure = viewer.querySelector("figure");
let displayedImage = null;

/** Listeners receive the image that is now displayed. The figure then holds only that image. */
export const viewerImageChanged = createSignal();
export const isDisplayed = (image) => image === displayedImage;

export function toggleViewer() {
  if (viewer.open) viewer.close();
  else if (getCursorImage()) viewer.show();
  document.querySelector("main").inert = viewer.open;
  displayedImage = null;
  renderGrid();
  focusGrid();
}

function describePrediction({ prediction, confidence }) {
  if (!prediction || prediction === UNKNOWN) return prediction;
  const percent = formatPercent(Math.min(confidence, MAX_DISPLAYED_CONFIDENCE));
  return `${prediction}, ${confidence > MAX_DISPLAYED_CONFIDENCE ? "over " : ""}${percent} confidence`;
}

function renderDetails(image) {
  const label = getVisibleLabel(image);
  renderIfChanged(getElement("viewer-label"), label, () =>
    label ? createClassBadge(label) : [page.kind !== "blind_test" && "No label"],
  );
  const properties = Object.entries({
    Suggestion: page.kind !== "find" && getSuggestion(image),
    Prediction: page.kind === "find" && describePrediction(image),
    File: image.name,
    Site: status.sites.length > 1 && image.site,
    Group: image.group,
  }).filter(([, value]) => value);
  renderIfChanged(viewer.querySelector("dl"), properties, () =>
    properties.flatMap(([name, value]) => [
      createElement("dt", {}, name),
      createElement("dd", {}, value),
    ]),
  );
}

pageChanged.subscribe(() => {
  if (!viewer.open) return;
  const image = getCursorImage();
  // The viewer closes when the page is replaced, so that the new task's title can be read.
  if (!image || (displayedImage && !page.images.includes(displayedImage))) return toggleViewer();
  renderDetails(image);
  if (isDisplayed(image)) return;
  displayedImage = image;
  figure.dataset.imageId = image.id;
  figure.replaceChildren(createImageElement(image, { isLarge: true }));
  viewerImageChanged.emit(image);
});

getElement("close-viewer").onclick = toggleViewer;
getElement("previous-image").onclick = () => moveCursor(page.cursorIndex - 1);
getElement("next-image").onclick = () => moveCursor(page.cursorIndex + 1);
