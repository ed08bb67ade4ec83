// The Model view: accuracy, recall for each class at each site, the learning curve and the files.

import { fetchJson } from "./api.js";
import { openMergeDialog, openRenameDialog } from "./class_dialogs.js";
import { UNKNOWN, createClassBadge } from "./classes.js";
import { createElement, createIcon, getElement, renderIfChanged } from "./dom.js";
import { selectTaskKind } from "./label_view.js";
import { status, statusChanged } from "./status.js";
import { formatCount, formatInterval, formatNumber, formatPercent } from "./utils.js";

const MAX_CELL_COUNT = 3000;
const FULL_COVERAGE = 0.995; // displayed as 100%
export const TREND_TITLES = {
  improving: "More labels still help",
  plateau: "More labels have stopped helping",
  inconclusive: "Too early to say whether more labels help",
};
const TREND_ADVICE = {
  improving: "Continue labelling.",
  plateau: "You can stop here, or work on the weak classes below.",
  inconclusive: "More blind tests will settle it.",
};

const createText = (text, className = "muted") => createElement("p", { className }, text);
const createPanel = (title, ...children) =>
  createElement("section", { className: "panel" }, createElement("h2", {}, title), ...children);
const createButton = (caption, onclick, className = "") =>
  createElement("button", { className, onclick }, caption);

export async function openView() {
  const report = await fetchJson("api/evaluation");
  const canTest = status.available_tasks.includes("blind_test");
  const state = [report, status.classes, status.model_state, canTest];
  renderIfChanged(getElement("model-view"), state, () => [
    createElement(
      "div",
      { className: "panels" },
      createAccuracyPanel(report, canTest),
      createLearningCurvePanel(report.evaluation?.learning_curve),
    ),
    status.classes.length > 0 && createRecallPanel(report),
    createFilesPanel(),
  ]);
}

function createAccuracyPanel({ evaluation, is_stale: isStale }, canTest) {
  const title = isStale ? "Accuracy (updating…)" : "Accuracy";
  const testButton =
    canTest && createButton("Start a blind test", () => selectTaskKind("blind_test"), "primary");
  if (!evaluation) {
    const advice = "Label some images, then label a random sample without suggestions.";
    return createPanel(title, createText("Not measured yet", "metric"), createText(advice), testButton);
  }
  const { accuracy, coverage, blind_test_count: blindTestCount } = evaluation;
  const initialLabelCount = accuracy.image_count - blindTestCount;
  const sources = [
    blindTestCount && `${formatCount(blindTestCount, "image")} from blind tests`,
    initialLabelCount && `${formatCount(initialLabelCount, "label")} that came with your data`,
  ].filter(Boolean);
  const metric = createText(`${formatInterval(accuracy)} `, "metric");
  metric.append(createElement("small", {}, "95% confidence interval"));
  return createPanel(
    title,
    metric,
    createText(
      `The true accuracy very likely lies in this range. ${formatNumber(accuracy.correct_count)} ` +
        `of ${formatCount(accuracy.image_count, "prediction")} were correct.`,
      "",
    ),
    createWeakestCellText(evaluation.cells),
    createText(
      `Measured on ${sources.join(" and ")} by cross-validation: ` +
        "each was predicted by a model that had not learned from it.",
    ),
    evaluation.excluded_count > 0 &&
      createText(
        `This leaves out ${formatCount(evaluation.excluded_count, "image")} that you could not ` +
          "tell, or relabelled after a suggestion, so the true accuracy may be lower.",
      ),
    coverage < FULL_COVERAGE &&
      createText(
        `These represent only ${formatPercent(coverage)} of your images. ` +
          "A blind test measures the rest.",
        "",
      ),
    testButton,
  );
}

function createWeakestCellText(cells) {
  const [weakest] = cells
    .filter(({ score }) => score.level !== "untested" && score.level !== "good")
    .sort((a, b) => a.score.estimate - b.score.estimate);
  if (!weakest) return null;
  const site = status.sites.length > 1 ? ` at ${weakest.site}` : "";
  return createText(`Weakest: “${weakest.label}”${site}, ${formatInterval(weakest.score)}.`, "");
}

function createLearningCurvePanel(curve) {
  if (!curve) {
    return createPanel("Do more labels help?", createText("This appears once accuracy is measured."));
  }
  const { trend, half_accuracy: halfAccuracy, full_accuracy: fullAccuracy } = curve;
  const createBar = (labelCount, accuracy) => [
    createElement("span", {}, formatCount(labelCount, "label")),
    createElement("progress", { value: accuracy, ariaLabel: formatPercent(accuracy) }),
  ];
  const change = Math.round(100 * (fullAccuracy - halfAccuracy));
  return createPanel(
    TREND_TITLES[trend],
    createElement(
      "div",
      { className: "bars" },
      ...createBar(curve.half_label_count, halfAccuracy),
      ...createBar(curve.full_label_count, fullAccuracy),
    ),
    createText(
      `The later half of your labels changed the accuracy by ${change > 0 ? "+" : ""}${change} ` +
        `± ${Math.ceil(100 * curve.half_width)} percentage points.`,
    ),
    createText(TREND_ADVICE[trend], ""),
  );
}

function createRecallPanel(report) {
  const { evaluation, label_counts: labelCounts, base_model_cells: baseCells, levels } = report;
  const getCellKey = (site, label) => JSON.stringify([site, label]);
  const indexCells = (cells) => new Map(cells.map((cell) => [getCellKey(cell.site, cell.label), cell]));
  const scoredCells = indexCells([...(evaluation?.cells ?? []), ...(evaluation?.classes ?? [])]);
  const labelledCells = indexCells(labelCounts);
  const learnedCells = indexCells(baseCells.flatMap((cell) => [cell, { ...cell, site: null }]));

  const classes = [...status.classes];
  if (status.unknown_count) classes.push({ name: UNKNOWN, image_count: status.unknown_count });
  const hasSeveralSites = status.sites.length > 1;
  const sites = hasSeveralSites ? status.sites.slice(0, MAX_CELL_COUNT / classes.length) : [];

  const createRow = ({ name, image_count: classLabelCount }) => {
    const cells = [null, ...sites].map((site) => {
      const key = getCellKey(site, name);
      const labelCount = site === null ? classLabelCount : labelledCells.get(key)?.image_count;
      return createRecallCell(site, name, scoredCells.get(key)?.score, {
        labelCount: labelCount ?? 0,
        isInBaseModel: learnedCells.has(key),
      });
    });
    return createElement("tr", {}, createRowHeader(name), ...cells);
  };
  const columnHeaders = ["All images", ...sites].map((title) =>
    createElement("th", { scope: "col", className: "truncated", title }, title),
  );
  const table = createElement(
    "table",
    {},
    createElement("tr", { className: "column-headers" }, createElement("td"), ...columnHeaders),
    ...classes.map(createRow),
  );
  const legend = Object.entries({ ...levels, unlabelled: "no labels here" }).map(
    ([className, text]) => createElement("span", { className }, text),
  );
  return createPanel(
    "Recall of each class at each site",
    createText(
      "Recall is the fraction of a class's images that are predicted correctly. " +
        "Choose a cell to see its errors, or its images if it has none.",
    ),
    createElement("div", { className: "legend" }, ...legend),
    createElement("div", { className: "scrollable" }, table),
    hasSeveralSites &&
      sites.length < status.sites.length &&
      createText(`Only the first ${formatCount(sites.length, "site")} are shown.`),
    createButton("Merge classes…", () => openMergeDialog()),
  );
}

function createRowHeader(name) {
  const isEditable = name !== UNKNOWN;
  const button = createElement(
    "button",
    { className: "plain", title: "Rename", disabled: !isEditable },
    ...createClassBadge(name),
    isEditable && createIcon("pencil"),
  );
  button.onclick = () => openRenameDialog(name);
  return createElement("th", { scope: "row" }, button);
}

/** Create the cell of a class at a site, or at all sites if `site` is null. */
function createRecallCell(site, name, score, { labelCount, isInBaseModel }) {
  const level = score?.level ?? "untested";
  const errorCount = score ? score.image_count - score.correct_count : 0;
  const filters = new URLSearchParams(site === null ? {} : { site });
  filters.set(labelCount ? "label" : "prediction", name);
  if (errorCount) filters.set("state", "misclassified");

  let value = "–";
  if (score && level === "untested") value = `${score.correct_count} of ${score.image_count}`;
  else if (score) value = formatInterval(score);
  let note = isInBaseModel ? "no new labels" : "no labels";
  if (labelCount) note = formatCount(labelCount, isInBaseModel ? "new label" : "label");
  if (errorCount) note = `${formatCount(errorCount, "error")} in ${formatNumber(score.image_count)}`;
  const link = createElement(
    "a",
    { href: `#find?${filters}`, className: labelCount || isInBaseModel ? level : `${level} unlabelled` },
    createElement("small", { className: "site-name" }, site ?? "All images"),
    value,
    createElement("small", {}, note),
  );
  return createElement("td", {}, link);
}

function createFilesPanel() {
  const directory = status.output_directory;
  return createPanel(
    "Results and files",
    createText(
      "The results table has every image, your own columns, the final label, " +
        "and whether a person verified it.",
    ),
    getElement("downloads").content.cloneNode(true),
    createText(`${directory} holds results.csv, labels.csv and the model, and keeps them current.`),
    status.model_state && createElement("code", {}, status.predict_command),
  );
}

statusChanged.subscribe(() => {
  if (document.body.dataset.view === "model") openView();
});
