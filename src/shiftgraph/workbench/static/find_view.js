// The Find view: any image, by site, label, prediction or name. The filters are stored in the
// URL's fragment, so that a reload keeps them.

import { fetchImages, fetchJson } from "./api.js";
import { applyRenames, getClassNames } from "./classes.js";
import { getElement, renderIfChanged } from "./dom.js";
import { focusGrid, isViewerOpen, page, showPage } from "./grid.js";
import { status, statusChanged } from "./status.js";
import { formatCount, formatNumber, sleep } from "./utils.js";

const PAGE_SIZE = 60;
const TYPING_DELAY_MS = 150;
const RETRY_INTERVAL_MS = 400;
const STATE_CAPTIONS = {
  unlabelled: "No label",
  labelled: "Has a label",
  review: "Left to review",
  disputed: "Prediction differs from label",
  misclassified: "Errors in the accuracy estimate",
  unreadable: "Unreadable",
};

const form = getElement("filters");
let matchingIds = [];
let pageOffset = 0;
let requestId = 0; // incremented to discard the response to an earlier search
let typingTimer;

/** Return the filters in the URL, with each renamed class under its current name. */
function getFilters() {
  const filters = new URLSearchParams(location.hash.split("?")[1]);
  for (const key of ["label", "prediction"].filter((key) => filters.has(key))) {
    const name = filters.get(key);
    const currentName = getClassNames().includes(name) ? name : applyRenames(name, 0);
    filters.set(key, currentName);
  }
  return filters;
}

export async function openView() {
  const currentRequestId = ++requestId;
  renderFilters();
  form.elements.text.value ||= getFilters().get("text") ?? "";
  getElement("result-count").textContent = "Loading…";
  for (;;) {
    const { ids, is_pending: isPending } = await fetchJson(`api/find?${getFilters()}`);
    if (currentRequestId !== requestId) return;
    if (ids.length || !isPending) {
      matchingIds = ids;
      const offset = Number(getFilters().get("offset")) || 0;
      await showResults(offset < ids.length ? offset : 0, isPending);
      if (isPending) await completeResults();
      return;
    }
    if (page.images.length) showPage({ kind: "find" });
    await sleep(RETRY_INTERVAL_MS);
  }
}

/** Poll until the server has read every image. Images that the user is working on stay put. */
async function completeResults() {
  const currentRequestId = requestId;
  let response;
  do {
    await sleep(RETRY_INTERVAL_MS);
    if (currentRequestId !== requestId) return;
    response = await fetchJson(`api/find?${getFilters()}`);
  } while (response.is_pending);
  if (currentRequestId !== requestId) return;
  const isInUse = page.selectedIds.size > 0 || page.isCursorActive || isViewerOpen();
  const knownIds = new Set(matchingIds);
  const newIds = response.ids.filter((id) => !knownIds.has(id));
  matchingIds = isInUse ? [...matchingIds, ...newIds] : response.ids;
  if (isInUse) renderPager(false);
  else await showResults(pageOffset, false);
}

export function closeView() {
  requestId += 1;
  clearTimeout(typingTimer);
  form.elements.text.value = "";
}

export function turnPage(direction) {
  const offset = pageOffset + direction * PAGE_SIZE;
  if (offset > -PAGE_SIZE && offset < matchingIds.length) showResults(Math.max(0, offset));
}

async function showResults(offset, isPending = false) {
  const currentRequestId = requestId;
  pageOffset = offset;
  const images = await fetchImages(matchingIds.slice(offset, offset + PAGE_SIZE));
  if (currentRequestId !== requestId || offset !== pageOffset) return;
  const query = new URLSearchParams(location.hash.split("?")[1]);
  query.set("offset", offset);
  history.replaceState(null, "", `#find?${query}`);
  // The accuracy estimate counts the errors of cross-validation, not those of the saved model.
  const field = query.get("state") === "misclassified" ? "cv_prediction" : "prediction";
  const suggestions = Object.fromEntries(images.map((image) => [image.id, image[field]]));
  showPage({ kind: "find", images, suggestions, event_id: status.event_id });
  renderPager(isPending);
}

function renderPager(isPending) {
  const total = formatCount(matchingIds.length, "image") + (isPending ? " so far" : "");
  const range = `${formatNumber(pageOffset + 1)} to ${formatNumber(pageOffset + page.images.length)}`;
  let text = matchingIds.length > page.images.length ? `${range} of ${total}` : total;
  if (!matchingIds.length) text = "No image matches.";
  getElement("result-count").textContent = text;
  getElement("previous-page").disabled = pageOffset === 0;
  getElement("next-page").disabled = pageOffset + PAGE_SIZE >= matchingIds.length;
}

function renderFilters() {
  const filters = getFilters();
  // A filter can name a class that has no image now, or none that the server has read yet.
  const getClassOptions = (key, prefix) =>
    [...new Set([...getClassNames(), ...filters.getAll(key)])].map((name) => [prefix + name, name]);
  const states = Object.entries(STATE_CAPTIONS).filter(
    ([state]) => state !== "review" || status.review_count !== null,
  );
  const optionsByFilter = {
    site: [["All sites", ""], ...status.sites.map((site) => [site, site])],
    state: [["All images", ""], ...states.map(([state, caption]) => [caption, state])],
    label: [["Any label", ""], ...getClassOptions("label", "Label: ")],
    prediction: [["Any prediction", ""], ...getClassOptions("prediction", "Predicted: ")],
    order: [
      ["In file order", ""],
      ["Last labelled first", "recent"],
      ["Least confident first", "confidence"],
    ],
  };
  for (const [key, options] of Object.entries(optionsByFilter)) {
    const select = form.elements[key];
    renderIfChanged(select, options, () => options.map(([text, value]) => new Option(text, value)));
    select.value = filters.get(key) ?? "";
  }
}

function search() {
  clearTimeout(typingTimer);
  const filters = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `#find?${new URLSearchParams(filters)}`);
  return openView();
}

form.oninput = ({ target }) => {
  clearTimeout(typingTimer);
  if (target.name === "text") typingTimer = setTimeout(search, TYPING_DELAY_MS);
  else search();
};
form.onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur(); // so that the results take the focus
  search();
  focusGrid();
};
getElement("previous-page").onclick = () => turnPage(-1);
getElement("next-page").onclick = () => turnPage(1);
statusChanged.subscribe((previousStatus) => {
  const getNames = (someStatus) => JSON.stringify(someStatus?.classes.map(({ name }) => name));
  if (getNames(status) !== getNames(previousStatus)) renderFilters();
});
