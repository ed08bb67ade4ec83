"""The steps of `count`: embed a table, predict without the policy, and estimate prevalence."""

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftgraph.analysis.quantification import count_classes
from shiftgraph.errors import ShiftgraphError
from shiftgraph.evaluation.cv_estimate import require_out_of_fold_predictions
from shiftgraph.model.embedding import embed_samples, warn_unreadable
from shiftgraph.model.inference import InferenceModel
from shiftgraph.model.prediction import warn_about_drift
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger


def count_table(model: InferenceModel, table: pd.DataFrame, domain: str | None) -> pd.DataFrame:
    """Return the result of `Model.count` for the sample table `table`.

    `model` must have no policy, because a policy biases predictions deliberately.
    """
    out_of_fold = require_out_of_fold_predictions(model.method, "Counting")
    samples = embed_samples(table, model.encoder, model.encoder_id)
    if not samples.readable.any():
        raise ShiftgraphError(f"No image could be read; for the first, {samples.error[0]}.")
    warn_unreadable(samples)
    samples = samples[samples.readable]
    predictions = model.predict_samples(samples, domain, True)
    warn_about_drift(model, samples, predictions, domain)
    # An unlabelled frame in which the detector found nothing is known to be `empty`.
    is_empty = pd.notna(samples.no_detection) & ~samples.labelled
    samples = replace(samples, label=np.where(is_empty, predictions.label, samples.label))
    logger.info("Shares are of %s.", "groups" if pd.notna(samples.group).any() else "images")
    if labelled_count := int(samples.labelled.sum()):
        logger.info(
            "Took the labels of %s as known, and estimated the other %s.",
            format_count(labelled_count, "image"),
            f"{len(samples) - labelled_count:,}",
        )
    return count_classes(model.method, out_of_fold, samples, predictions)
