// Text formatting, timers, event signals and session storage.

export const formatNumber = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

/** Format the 95% confidence interval of a score, rounded outwards. */
export function formatInterval({ lower_bound, upper_bound }) {
  const tolerance = 1e-6; // so that a bound of exactly 100% does not round up to 101%
  const lowerPercent = Math.floor(100 * lower_bound + tolerance);
  return `${lowerPercent}–${Math.ceil(100 * upper_bound - tolerance)}%`;
}

/** Format the first `maxCount` distinct names as a quoted list. */
export function formatNames(names, maxCount) {
  const quotedNames = [...new Set(names)].map((name) => `“${name}”`);
  const omittedCount = quotedNames.length - maxCount;
  const suffix = omittedCount > 0 ? ` and ${omittedCount} more` : "";
  return quotedNames.slice(0, maxCount).join(", ") + suffix;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Create a list of listeners that `emit` calls in order of subscription. */
export function createSignal() {
  const listeners = [];
  return {
    subscribe: (listener) => listeners.push(listener),
    emit: (...values) => listeners.forEach((listener) => listener(...values)),
  };
}

// Session storage restores the page after a reload. It never holds the only copy of a label.
export const loadSessionValue = (key) =>
  JSON.parse(sessionStorage.getItem(location.pathname + key));
export const saveSessionValue = (key, value) =>
  sessionStorage.setItem(location.pathname + key, JSON.stringify(value));
