// A modal dialog that asks the user to choose a button.

import { createElement, getElement } from "./dom.js";

/**
 * Show the dialog, and resolve to the key of the chosen entry of `buttons`, or "" if cancelled.
 * The first button is the default one. `fields` are form controls, displayed below `text`.
 */
export function showDialog({ title, text, buttons, fields = [] }) {
  const dialog = getElement("dialog");
  const buttonElements = Object.entries({ ...buttons, "": buttons[""] ?? "Cancel" }).map(
    ([value, caption], index) =>
      createElement("button", { value, className: index === 0 ? "primary" : "" }, caption),
  );
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("p").textContent = text;
  dialog.querySelector(".fields").replaceChildren(...fields);
  dialog.querySelector(".buttons").replaceChildren(...buttonElements);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue);
  });
}
