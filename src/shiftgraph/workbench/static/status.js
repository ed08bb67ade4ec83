// The latest status from the server: classes, counts and the progress of background jobs.

import { createSignal } from "./utils.js";

export let status = null;
/** Listeners receive the previous status, which is null the first time. */
export const statusChanged = createSignal();

export function setStatus(newStatus) {
  // A polled status can arrive after the response to a later change.
  if (status && newStatus.revision < status.revision) return;
  const previousStatus = status;
  status = newStatus;
  statusChanged.emit(previousStatus);
}
