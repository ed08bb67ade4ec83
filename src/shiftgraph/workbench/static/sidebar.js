// The sidebar: a summary of progress and accuracy, and the list of classes.

import { assignLabelToTargets } from "./action_bar.js";
import { openMergeDialog, openRenameDialog } from "./class_dialogs.js";
import { UNKNOWN, createClassBadge, getShortcut } from "./classes.js";
import { createElement, createIcon, getElement, renderIfChanged } from "./dom.js";
import { TREND_TITLES } from "./model_view.js";
import { status, statusChanged } from "./status.js";
import { formatCount, formatInterval, formatNumber } from "./utils.js";

const MAX_LISTED_CLASSES = 300; // the class input reaches the others
const MIN_COVERAGE = 0.95; // below it, the accuracy needs the explanation in the Model view

const createNote = (text) => createElement("small", {}, text);

function createAccuracySummary() {
  const { accuracy, coverage, trend, model_state: modelState } = status;
  if (accuracy && accuracy.level !== "untested" && coverage > MIN_COVERAGE) {
    return [
      createElement("span", {}, createElement("strong", {}, formatInterval(accuracy)), " accuracy"),
      createNote("95% confidence interval"),
      trend && trend !== "inconclusive" && createNote(TREND_TITLES[trend]),
    ];
  }
  if (!modelState) {
    return [createElement("b", {}, "No model yet"), createNote("It starts with your first label.")];
  }
  return [
    createElement("b", {}, accuracy ? "Accuracy partly measured" : "Accuracy not measured yet"),
    createNote("A blind test measures it."),
  ];
}

function renderSummary() {
  const { labelled_count: labelledCount, image_count: imageCount } = status;
  const { accuracy, coverage, trend, model_state: modelState, review_count: reviewCount } = status;
  const state = [accuracy, coverage, trend, modelState, labelledCount, reviewCount];
  renderIfChanged(getElement("summary"), state, () => [
    ...createAccuracySummary(),
    createElement("progress", { value: labelledCount / imageCount, ariaLabel: "Labelled" }),
    createNote(
      `${formatNumber(labelledCount)} of ${formatNumber(imageCount)} labelled` +
        (modelState === "fitting" ? " · training…" : ""),
    ),
    reviewCount !== null && createNote(`${formatCount(reviewCount, "image")} left to review`),
  ]);
}

function createClassRow({ name }) {
  const title = name === UNKNOWN ? "For images that belong to none of the classes" : name;
  const assignButton = createElement(
    "button",
    { className: "plain assign", title, onclick: () => assignLabelToTargets(name) },
    createElement("kbd", {}, getShortcut(name)),
    ...createClassBadge(name),
    createElement("small"),
  );
  if (name === UNKNOWN) {
    return createElement("li", {}, assignButton, createElement("span", { className: "rename" }));
  }
  const renameTitle = `Rename “${name}”`;
  const renameButton = createElement(
    "button",
    { className: "plain rename", title: renameTitle, ariaLabel: renameTitle },
    createIcon("pencil"),
  );
  renameButton.onclick = () => openRenameDialog(name);
  return createElement("li", {}, assignButton, renameButton);
}

function renderClassList() {
  const classes = status.classes.slice(0, MAX_LISTED_CLASSES);
  if (classes.length || status.unknown_count) {
    classes.push({ name: UNKNOWN, image_count: status.unknown_count });
  }
  // Counts are updated in place, so that a button is not replaced during a click.
  const names = classes.map(({ name, index }) => [name, index]);
  renderIfChanged(getElement("classes"), names, () => classes.map(createClassRow));
  for (const [index, element] of getElement("classes").querySelectorAll("small").entries()) {
    const count = classes[index].image_count;
    renderIfChanged(element, count, () => [formatNumber(count)]);
  }
  getElement("no-classes").hidden = classes.length > 0;
  getElement("merge-classes").hidden = status.classes.length < 2;
}

getElement("merge-classes").onclick = () => openMergeDialog();
getElement("sidebar-downloads").append(getElement("downloads").content.cloneNode(true));
statusChanged.subscribe(renderSummary);
statusChanged.subscribe(renderClassList);
