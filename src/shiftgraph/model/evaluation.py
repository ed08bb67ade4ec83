"""The implementation of `Model.evaluate`: metrics on labelled samples that training lacked."""

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.loading import validate_and_merge_samples
from shiftgraph.data.names import AUTO, EMPTY, clean_name
from shiftgraph.data.options import ReadOptions
from shiftgraph.errors import ShiftgraphError
from shiftgraph.evaluation.assessment_inputs import AssessmentInputs
from shiftgraph.evaluation.metrics import evaluate_predictions
from shiftgraph.evaluation.results import EvaluationResult
from shiftgraph.evaluation.splits import find_independent_groups
from shiftgraph.methods.predictions import Predictions
from shiftgraph.methods.training_state.membership import is_membership_conclusive
from shiftgraph.model.embedding import embed_samples, warn_unreadable
from shiftgraph.model.inference import InferenceModel
from shiftgraph.model.leakage import exclude_leaked_samples, has_cross_domain_group_match
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger

# Samples times classes, which is 800 MB. A larger evaluation reports no AUC.
_MAX_PROBABILITY_COUNT = 10**8

GROUPS_PER_SITE_HINT = "If each site numbers its own patients or lots, add `groups_per_site=True`."


def evaluate_table(
    model: InferenceModel, table: pd.DataFrame, domain: str | None, options: ReadOptions
) -> EvaluationResult:
    """Return the metrics for the sample table `table`. `Model.evaluate` has the arguments.

    Raises:
        ShiftgraphError: No sample is labelled, readable and independent of training.
    """
    table = validate_and_merge_samples(table, options)
    is_labelled = table["label"].notna()
    if not is_labelled.any():
        raise ShiftgraphError(
            "No image has a label to score against. Put them in SITE/CLASS directories, or name a "
            'table\'s column with `columns={"label": "HEADER"}`. For unlabelled images use '
            "`predict`."
        )
    samples = embed_samples(table[is_labelled], model.encoder, model.encoder_id)
    warn_unreadable(samples)

    groups_per_site = options.get("groups_per_site", False)
    is_scorable, exclusion_counts = exclude_leaked_samples(model, samples, groups_per_site)
    may_be_name_collision = exclusion_counts["same_group_as_training"] and not groups_per_site
    if not is_scorable.any():
        hint = f" {GROUPS_PER_SITE_HINT}" if may_be_name_collision else ""
        raise ShiftgraphError(
            f"Nothing is left to score: {_describe_exclusions(exclusion_counts)}. "
            f"Give held-out images.{hint}"
        )
    if may_be_name_collision and has_cross_domain_group_match(
        model.method.training_state_, samples
    ):
        logger.warning(
            "Some images are left out because another site's training images have the same group "
            "name. %s",
            GROUPS_PER_SITE_HINT,
        )

    samples = samples[is_scorable]
    predictions = predict_for_scoring(model, samples, domain)
    scoring_table = build_scoring_table(samples, predictions, domain)
    result = compute_model_metrics(model, scoring_table, predictions.probabilities)
    result["left_out"] = exclusion_counts | {"unlabelled": int((~is_labelled).sum())}
    return result


def can_store_probabilities(sample_count: int, class_count: int) -> bool:
    return sample_count * class_count <= _MAX_PROBABILITY_COUNT


def predict_for_scoring(
    model: InferenceModel, samples: EmbeddedSamples, domain: str | None
) -> Predictions:
    """Predict `samples`, with probabilities if they fit in memory."""
    probabilities = can_store_probabilities(len(samples), len(model.method.classes_))
    return model.predict_samples(samples, domain, probabilities)


def build_scoring_table(
    samples: EmbeddedSamples, predictions: Predictions, domain: str | None
) -> pd.DataFrame:
    """Return the predictions with the columns that metrics need: `truth`, `domain` and `group`.

    With `domain="auto"` the model infers each domain, but metrics are still by the true one.
    """
    is_overridden = clean_name(domain) not in (None, AUTO)
    domains = np.where(pd.isna(samples.domain) | is_overridden, predictions.domain, samples.domain)
    return predictions.to_frame().assign(
        truth=samples.label, domain=domains, group=find_independent_groups(samples)
    )


def compute_model_metrics(
    model: InferenceModel, scoring_table: pd.DataFrame, probabilities: np.ndarray | None
) -> EvaluationResult:
    """Return the metrics of a table from `build_scoring_table`. An AUC needs `probabilities`."""
    classes, state = list(model.method.classes_), model.method.training_state_
    observed_cells = state.get_observed_cells()
    is_empty = (scoring_table["label"] == EMPTY).to_numpy(bool)
    if EMPTY not in classes and is_empty.any():
        # A detector predicts this class, which the method lacks, at every domain.
        classes.append(EMPTY)
        observed_cells |= {(domain, EMPTY) for domain in set(scoring_table["domain"])}
        if probabilities is not None:
            probabilities = np.column_stack([probabilities, is_empty])
    metrics = evaluate_predictions(scoring_table, classes, observed_cells, probabilities)
    # A large .site file hides its single samples, so some of them may have been scored.
    metrics["unchecked_sites"] = [
        domain
        for domain in sorted(set(state.shared) & set(scoring_table["domain"]))
        if not is_membership_conclusive(state.shared[domain])
    ]
    return metrics


def build_assessment_inputs(model: InferenceModel) -> AssessmentInputs:
    """Return the accuracy information that the model itself holds, for `assess_model`."""
    method, state = model.method, model.method.training_state_
    return AssessmentInputs(
        list(method.classes_),
        list(method.domains_),
        state.counts,
        model.rehearsal,
        shared_domains=sorted(state.shared),
        domain_classes=state.domain_classes,
    )


def _describe_exclusions(counts: dict[str, int]) -> str:
    shared_count = counts.get("in_site_file")
    shared_text = (
        f"{shared_count:,} are in one of the model's .site files, " if shared_count else ""
    )
    return (
        f"{format_count(counts['labelled_in_training'], 'image')} were labelled in training, "
        f"{shared_text}{counts['same_group_as_training']:,} share a group with one, "
        f"{counts['near_duplicate_of_training']:,} are near-duplicates of one, and "
        f"{counts['unreadable']:,} are unreadable"
    )
