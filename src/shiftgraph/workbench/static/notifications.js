// Toasts, the error banner, the server's warnings and the embedding progress bar.

import { RequestError, SERVER_STOPPED_MESSAGE } from "./api.js";
import { createElement, getElement, renderIfChanged } from "./dom.js";
import { status, statusChanged } from "./status.js";
import { formatCount, formatNumber } from "./utils.js";

const TOAST_DURATION_MS = 3000;
const dismissedWarnings = new Set();
let toastTimer;

export function showToast(text) {
  const toast = getElement("toast");
  toast.textContent = text;
  toast.classList.add("visible");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.classList.remove("visible"), TOAST_DURATION_MS);
}

/** Display `text` in the error banner. Null hides the banner. */
export function showError(text) {
  getElement("error").textContent = text ?? "";
  getElement("error").hidden = !text;
}

/** Display a failed request. Any other error is a bug, and is thrown again. */
export function handleRequestError(error) {
  if (!(error instanceof RequestError)) throw error;
  showError(error.message);
}

// The server can stop during any request, so this is the handler for all that have no other.
addEventListener("unhandledrejection", (event) => {
  showError(event.reason.message);
  if (event.reason instanceof RequestError) event.preventDefault();
});

function createWarning(text) {
  const hideButton = createElement("button", { className: "plain" }, "Hide");
  hideButton.onclick = () => {
    dismissedWarnings.add(text);
    hideButton.parentElement.remove();
  };
  return createElement("p", {}, hideButton, text);
}

statusChanged.subscribe(() => {
  if (getElement("error").textContent === SERVER_STOPPED_MESSAGE) showError(null);
  const warnings = status.warnings.filter((text) => !dismissedWarnings.has(text));
  renderIfChanged(getElement("server-messages"), [status.errors, warnings], () => [
    ...status.errors.map((text) => createElement("p", { className: "error" }, text)),
    ...warnings.map(createWarning),
  ]);

  const { processed_count: processedCount, image_count: imageCount } = status;
  const [progressBar, progressText] = getElement("loading-progress").children;
  getElement("loading-progress").hidden = processedCount === imageCount;
  progressBar.value = processedCount / imageCount;
  progressText.textContent =
    `Read ${formatNumber(processedCount)} of ${formatCount(imageCount, "image")}. ` +
    "You can start now.";
});
