// HTTP requests to the workbench server.

export const SERVER_STOPPED_MESSAGE =
  "The workbench has stopped. Every label that was shown as saved is safe. " +
  "Run “shiftgraph label” again, and open the address that it prints.";

/** A failed request, as opposed to a bug in the page. Its message is written for the user. */
export class RequestError extends Error {}

/** GET `path`, or POST `body` to it, and return the parsed response. Throws a `RequestError`. */
export async function fetchJson(path, body) {
  const postOptions = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(path, postOptions).catch(() => null);
  // 403 comes from a restarted server on the same port, which has a new access token.
  if (!response || response.status === 403) throw new RequestError(SERVER_STOPPED_MESSAGE);
  // The connection can also close between the headers and the end of the body.
  const content = await response.json().catch(() => null);
  if (response.ok && content === null) throw new RequestError(SERVER_STOPPED_MESSAGE);
  if (response.ok) return content;
  const hasMessage = typeof content?.detail === "string";
  throw new RequestError(
    hasMessage ? content.detail : "The request failed. The terminal may show the cause.",
  );
}

export const fetchImages = (ids) => fetchJson("api/images", { ids });

/** Return why an image cannot be displayed, which an <img> element does not expose. */
export async function fetchImageError(id) {
  const response = await fetch(`image/${id}`).catch(() => null);
  const content = await response?.json().catch(() => null);
  return content?.detail ?? "The image could not be loaded.";
}
