// Starts the page, and polls the server's status.

import { fetchJson } from "./api.js";
import { restoreInputText } from "./class_input.js";
import { getElement } from "./dom.js";
import "./heatmap.js";
import "./keyboard.js";
import { redo, refreshLabels, undo } from "./mutations.js";
import { handleRequestError } from "./notifications.js";
import "./pointer.js";
import { openCurrentView } from "./router.js";
import "./sidebar.js";
import "./similar_images.js";
import { setStatus, status, statusChanged } from "./status.js";
import { sleep } from "./utils.js";

const BUSY_POLL_INTERVAL_MS = 400;
const IDLE_POLL_INTERVAL_MS = 1000;

async function updateStatus() {
  const previousStatus = status;
  const newStatus = await fetchJson("api/status");
  const wasChangedElsewhere = status !== null && newStatus.revision > status.revision;
  setStatus(newStatus);
  if (previousStatus === null) {
    restoreInputText();
    addEventListener("hashchange", openCurrentView);
    openCurrentView();
  } else if (wasChangedElsewhere) await refreshLabels();
}

async function pollStatus() {
  for (;;) {
    await updateStatus().catch(handleRequestError);
    await sleep(status?.is_busy ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS);
  }
}

for (const [name, command] of Object.entries({ undo, redo })) {
  getElement(name).onclick = command;
  statusChanged.subscribe(() => {
    Object.assign(getElement(name), { disabled: !status[name], title: status[name] ?? "" });
  });
}
pollStatus();
