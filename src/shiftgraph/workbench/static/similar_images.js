// The large view's panel of the most similar labelled images.

import { assignLabelToTargets } from "./action_bar.js";
import { fetchJson } from "./api.js";
import { applyRenames, createClassBadge } from "./classes.js";
import { createElement, getElement, renderIfChanged } from "./dom.js";
import { page } from "./grid.js";
import { status, statusChanged } from "./status.js";
import { isDisplayed, viewerImageChanged } from "./viewer.js";

let similarImages = [];
let fetchedAtEventId = 0;

function renderSimilarImages() {
  const entries = similarImages.map(({ id, name, label }) => ({
    id,
    name,
    label: applyRenames(label, fetchedAtEventId),
  }));
  renderIfChanged(getElement("similar-images"), entries, () =>
    entries.map(({ id, name, label }) =>
      createElement(
        "button",
        { title: `Assign the label of ${name}`, onclick: () => assignLabelToTargets(label) },
        createElement("img", { src: `image/${id}`, alt: "" }),
        createElement("span", { className: "caption" }, ...createClassBadge(label)),
      ),
    ),
  );
}

viewerImageChanged.subscribe(async (image) => {
  const note = getElement("similar-note");
  const isBlindTest = page.kind === "blind_test";
  note.textContent = isBlindTest ? "Hidden in a blind test, because they would be hints." : "";
  similarImages = [];
  renderSimilarImages();
  if (isBlindTest) return;
  const images = await fetchJson(`api/similar/${image.id}`);
  if (!isDisplayed(image)) return;
  [similarImages, fetchedAtEventId] = [images, status.event_id];
  if (!images.length) note.textContent = "None yet.";
  renderSimilarImages();
});
statusChanged.subscribe(renderSimilarImages);
