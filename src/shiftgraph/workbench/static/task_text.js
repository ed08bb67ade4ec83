// The text that introduces each kind of labelling task.

import { applyRenames } from "./classes.js";
import { status } from "./status.js";
import { formatCount, formatNames, formatPercent } from "./utils.js";

/** The kinds of task, in display order, with their button captions. */
export const TASK_CAPTIONS = {
  review: "Review",
  cluster: "Clusters",
  uncertain: "Uncertain",
  missing_cell: "Missing classes",
  unknown: "Unknowns",
  label_issue: "Wrong labels",
  blind_test: "Blind test",
};

const MAX_TITLE_NAMES = 3;
const BATCH_INSTRUCTION =
  "A class applies to all of these, or to those that you select. " +
  "Select any that differ, and name or skip them first.";
const SINGLE_IMAGE_INSTRUCTION =
  "A class applies to the outlined image, or to those that you select.";

/** Return {title, description, instruction} for a task, with the current class names. */
export function describeTask(task) {
  const suggestedNames = Object.values(task.suggestions)
    .filter(Boolean)
    .map((name) => applyRenames(name, task.event_id));
  const [title, description] = TASK_DESCRIBERS[task.kind](task, suggestedNames);
  const instruction = task.is_batch ? BATCH_INSTRUCTION : SINGLE_IMAGE_INSTRUCTION;
  return { title, description, instruction };
}

// Each function returns a title and a description.
const TASK_DESCRIBERS = {
  review: (task) => [
    `${formatCount(status.review_count, "image")} left to review`,
    (task.is_batch
      ? `These are the group “${task.images[0].group}”, which has an image marked for review. `
      : "The model marked these for review. ") +
      "Correct the wrong suggestions, then accept the rest.",
  ],
  cluster: (task, suggestedNames) =>
    suggestedNames.length
      ? [`Are these “${suggestedNames[0]}”?`, "They resemble each other, and images of that class."]
      : ["What are these?", "They resemble each other, so one name may fit them all."],
  uncertain: (task, suggestedNames) =>
    suggestedNames.length
      ? [
          "The model is uncertain about these",
          "Their labels would improve it most. Correct the wrong suggestions, then accept the rest.",
        ]
      : ["Name these images", "Each is typical of many images that have no label yet."],
  missing_cell: (task) => {
    const names = task.missing_classes.map((name) => applyRenames(name, task.event_id));
    return [
      `At ${task.images[0].site}, nothing is labelled ${formatNames(names, MAX_TITLE_NAMES)}`,
      "The model has no example of that from this site. These may be examples.",
    ];
  },
  unknown: () => [
    "These seem to fit none of your classes",
    "Type a name for a new class, or choose “unknown” for images that belong to none.",
  ],
  label_issue: ({ error_probabilities: probabilities }) => [
    "These labels are the most likely to be wrong",
    `The estimated probability of an error falls from ${formatPercent(probabilities[0])} to ` +
      `${formatPercent(probabilities.at(-1))}. Correct the wrong labels, then keep the rest.`,
  ],
  blind_test: () => [
    "Blind test: label each of these",
    "They are drawn at random and shown without suggestions, to measure the model's accuracy.",
  ],
};
