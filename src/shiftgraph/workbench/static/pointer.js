// Clicks and taps on the images. On every kind of page, a click selects or deselects an image.

import { getElement } from "./dom.js";
import { focusGrid, getTileIndex, moveCursor, page, toggleSelection } from "./grid.js";
import { isRepeatedInput } from "./guard.js";
import { acceptSuggestions } from "./mutations.js";
import { toggleViewer } from "./viewer.js";
import { markClickedAsSeen } from "./visibility.js";

let wasSuggestionClicked = false;

getElement("tiles").onclick = ({ target, shiftKey }) => {
  const index = getTileIndex(target);
  // An accepted suggestion disappears, so the rest of a double click would land on its tile.
  if (index < 0 || (wasSuggestionClicked && isRepeatedInput())) return;
  wasSuggestionClicked = Boolean(target.closest(".suggestion"));
  markClickedAsSeen(target.closest(".tile").querySelector(".frame"));
  // In the Find view only the keyboard makes the cursor a target, so a class needs a selection.
  if (page.kind === "find") page.isCursorActive = false;
  if (wasSuggestionClicked) {
    moveCursor(index);
    acceptSuggestions([page.images[index]]);
  } else if (target.closest(".zoom")) {
    moveCursor(index);
    toggleViewer();
  } else if (shiftKey) moveCursor(index, { extendSelection: true });
  else toggleSelection(index);
};

// Return the focus to the images after a click on a button, so that Enter does not repeat it.
// The focus can be on a new copy of the button, if the click caused it to be rendered again.
addEventListener("click", ({ target, detail: clickCount }) => {
  const isButtonClick = clickCount > 0 && target.closest("button") !== null;
  if (isButtonClick && document.activeElement.matches("button:not(:modal *)")) focusGrid();
});
