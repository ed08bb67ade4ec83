// The large view's heat map. It is a thumbnail, so that it hides nothing until it is clicked.

import { fetchJson } from "./api.js";
import { applyRenames } from "./classes.js";
import { createElement, getElement } from "./dom.js";
import { page } from "./grid.js";
import { status, statusChanged } from "./status.js";
import { sleep } from "./utils.js";
import { isDisplayed, viewerImageChanged } from "./viewer.js";

// A heat map costs an encoder pass, so none is requested for an image that is only stepped over.
const REQUEST_DELAY_MS = 200;

const viewer = getElement("viewer");
const toggleButton = getElement("toggle-heatmap");
const caption = getElement("heatmap-caption");
let heatmap = null;

function renderCaption() {
  if (!heatmap) return;
  const className = applyRenames(heatmap.class_name, heatmap.eventId);
  const meaning = className ? `evidence for “${className}”` : "unusual";
  caption.textContent = `Coloured areas are ${meaning}. Click to enlarge.`;
}

viewerImageChanged.subscribe(async (image) => {
  heatmap = null;
  // The section takes its space at once, so that no similar image moves just before a click.
  getElement("heatmap").hidden = page.kind === "blind_test"; // where it would be a hint
  if (getElement("heatmap").hidden) return;
  toggleButton.disabled = true;
  toggleButton.replaceChildren();
  caption.textContent = "Computing…";
  await sleep(REQUEST_DELAY_MS);
  if (!isDisplayed(image)) return;
  const response = await fetchJson(`api/heatmap/${image.id}`);
  if (!isDisplayed(image)) return;
  if (!response.heatmap) {
    caption.textContent = "It needs a prediction, and the image's file.";
    return;
  }
  heatmap = { ...response.heatmap, eventId: status.event_id };
  const overlay = createElement("img", { src: heatmap.image_url, alt: "", className: "heatmap" });
  viewer.querySelector("figure .heatmap")?.remove(); // if the user stepped away and back
  viewer.querySelector("figure").append(overlay);
  toggleButton.replaceChildren(overlay.cloneNode());
  toggleButton.disabled = false;
  renderCaption();
});

toggleButton.onclick = () => {
  toggleButton.ariaPressed = viewer.classList.toggle("shows-heatmap");
};
statusChanged.subscribe(renderCaption);
