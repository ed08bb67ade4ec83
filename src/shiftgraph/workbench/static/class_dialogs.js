// The dialogs that rename a class and merge two classes.

import { UNKNOWN, findClassName, getClassNames } from "./classes.js";
import { showDialog } from "./dialog.js";
import { createElement } from "./dom.js";
import { focusGrid } from "./grid.js";
import { renameClass } from "./mutations.js";

const createField = (caption, control) => createElement("label", {}, caption, control);
const getEditableNames = () => getClassNames().filter((name) => name !== UNKNOWN);

function createClassSelect(names, value) {
  const select = createElement("select", {}, ...names.map((name) => new Option(name, name)));
  select.value = value;
  return select;
}

export async function openRenameDialog(className = getEditableNames()[0]) {
  const classSelect = createClassSelect(getEditableNames(), className);
  const nameInput = createElement("input", { value: className, autocomplete: "off" });
  classSelect.onchange = () => (nameInput.value = classSelect.value);
  const choice = showDialog({
    title: "Rename a class",
    text: "Every image of the class gets the new name.",
    fields: [createField("Class", classSelect), createField("New name", nameInput)],
    buttons: { rename: "Rename" },
  });
  nameInput.focus();
  nameInput.select();
  const isConfirmed = await choice;
  focusGrid();
  const [oldName, newName] = [classSelect.value, nameInput.value];
  if (!isConfirmed || newName.trim() === oldName) return;
  const existingName = findClassName(newName);
  if (existingName && existingName !== oldName) await openMergeDialog(oldName, existingName);
  else await renameClass(oldName, newName, { allowMerge: false });
}

export async function openMergeDialog(sourceName = getEditableNames()[0], targetName = undefined) {
  const sourceSelect = createClassSelect(getEditableNames(), sourceName);
  const targetSelect = createElement("select");
  sourceSelect.onchange = () => {
    const previousTarget = targetSelect.value || targetName;
    const names = getClassNames().filter((name) => name !== sourceSelect.value);
    targetSelect.replaceChildren(...names.map((name) => new Option(name, name)));
    if (names.includes(previousTarget)) targetSelect.value = previousTarget;
  };
  sourceSelect.onchange();
  const choice = showDialog({
    title: "Merge two classes",
    text: "Every image of the first class joins the second. You can undo this.",
    fields: [createField("Merge", sourceSelect), createField("Into", targetSelect)],
    buttons: { merge: "Merge" },
  });
  if (targetName) document.querySelector("#dialog .primary").focus();
  const isConfirmed = await choice;
  focusGrid();
  if (isConfirmed) await renameClass(sourceSelect.value, targetSelect.value, { allowMerge: true });
}
