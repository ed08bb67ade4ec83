"""Grouped cross-validation: each sample is predicted by a model that was fitted without it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_series
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.evaluation.metrics import evaluate_predictions
from shiftgraph.evaluation.splits import assign_folds, find_independent_groups
from shiftgraph.methods.base import Method
from shiftgraph.methods.incremental import IncrementalMethod
from shiftgraph.methods.predictions import Predictions, mask_unseen_domains
from shiftgraph.methods.registry import create_method
from shiftgraph.methods.training_state.duplicates import drop_duplicate_samples
from shiftgraph.model.embedding import EncoderLike, embed_training_samples
from shiftgraph.model.evaluation import GROUPS_PER_SITE_HINT, can_store_probabilities
from shiftgraph.model.fitting import (
    add_patch_detector,
    fit_samples,
    resolve_method,
    validate_training_table,
)
from shiftgraph.model.model import Model
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.progress import track_progress


class Fold(NamedTuple):
    """The samples to fit on, and the indices of the samples that this fit predicts."""

    training_samples: EmbeddedSamples
    test_indices: np.ndarray


def crossval(
    data: Data,
    by: str = "group",
    *,
    folds: int = 5,
    method: str | Method | None = None,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    seed: int | None = None,
    domain: str | None = None,
    folders: str | None = None,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Estimate a method's accuracy by cross-validation, without a separate test set.

    No fit sees the group, a copy or a near-duplicate of an image that it predicts.

    Args:
        data: Labelled images, as for `fit`.
        by: "group" estimates the accuracy on new patients or lots at these sites. "site" leaves
            out each site in turn, with its unlabelled images, and estimates it at a new site.
        folds: The number of folds for `by="group"`.
        method, encoder, image_size, seed, domain, folders, device, options: As for `fit`.

    Returns:
        The metrics of `Model.evaluate`, and also `by`, `folds`, `never_learned` (for each class,
        the number of its images predicted by a fit that lacked the class) and `predictions`. That
        is a DataFrame with a row for each readable image: path, domain, group, fold, truth, label,
        closest, confidence, unknown_score, and a `p:CLASS` column for each class.

    Raises:
        ShiftgraphError: Some fold leaves too few classes to fit on.
    """
    if by not in ("group", "site"):
        raise build_not_found_error("kind of cross-validation", by, ["group", "site"])
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise ShiftgraphError(f"Cross-validation needs two or more folds, and got {folds}.")
    method = resolve_method(method, seed)
    table = load_training_samples(data, domain=domain, folders=folders, **options)
    validate_training_table(table, method, fine_tune=False)
    if by == "site" and table["domain"][table["label"].notna()].nunique() < 2:
        raise ShiftgraphError(
            "Leaving out a site needs labelled images at two or more sites. Name the sites with "
            'SITE/CLASS directories or `columns={"domain": "HEADER"}`, or use `by="group"`.'
        )
    samples, resolved_encoder = embed_training_samples(table, encoder, image_size, device)

    if by == "site":
        # Without domains, near-duplicates are also linked across sites, and so left out together.
        group_ids = find_independent_groups(replace(samples, domain=np.full(len(samples), None)))
        fold_ids = samples.domain
    else:
        group_ids = find_independent_groups(samples)
        fold_ids = assign_folds(samples, group_ids, folds, method.seed) + 1
    classes = _list_classes(samples.label)
    probability_classes = classes if can_store_probabilities(len(samples), len(classes)) else None
    fold_iterator = _generate_folds(samples, group_ids, fold_ids, method, by)
    predictions = predict_folds(
        samples, fold_iterator, method, probability_classes, resolved_encoder
    )

    prediction_table = _build_prediction_table(samples, fold_ids, predictions, probability_classes)
    is_labelled = samples.labelled
    labelled_cells = set(zip(samples.domain[is_labelled], samples.label[is_labelled], strict=True))
    metrics = evaluate_predictions(
        prediction_table.loc[is_labelled, :"unknown_score"].assign(group=group_ids[is_labelled]),
        classes,
        labelled_cells if by == "group" else set(),
        predictions[is_labelled].probabilities,
    )
    never_learned = _count_unlearned_samples(samples.label, group_ids, fold_ids)
    for class_metrics in metrics["classes"]:
        # Such a class always has probability 0, which would give an AUC below chance.
        if never_learned.get(class_metrics["class"]) == class_metrics["images"]:
            class_metrics |= {"auc": None, "auc_interval": None}
    return {
        "by": by,
        "folds": len(set(fold_ids)),
        "left_out": {
            "unreadable": len(table) - len(samples),
            "unlabelled": int((~is_labelled).sum()),
        },
        "never_learned": never_learned,
        **metrics,
        "predictions": prediction_table,
    }


def predict_folds(
    samples: EmbeddedSamples,
    folds: Iterable[Fold],
    method: Method | None = None,
    probability_classes: Sequence[str] | None = None,
    encoder: Encoder | None = None,
) -> Predictions:
    """Fit a copy of `method` on each fold, and predict that fold's test samples.

    A fit infers the domain of a sample whose own domain it never saw, as it would for a user.

    Args:
        samples: The samples that each `Fold.test_indices` refers to.
        folds: Consumed one at a time, so a generator holds only one training set in memory.
        method: An unfitted method. By default, the default method.
        probability_classes: If given, the result has probabilities with these columns. A class
            that a fit lacks has probability 0.
        encoder: If given, each fit also gets the patch detector that `fit` would give it.

    Returns:
        Predictions in the order of `samples`. A sample that no fold tests has the label None.
    """

    def fit_fold(training_samples: EmbeddedSamples) -> Model:
        fold_method = create_method(method)
        # An incremental method's training state drops duplicates itself.
        if not isinstance(fold_method, IncrementalMethod):
            training_samples = drop_duplicate_samples(training_samples)
        model = fit_samples(training_samples, encoder, fold_method)
        if encoder is None or any(training_samples.is_precomputed):
            return model
        return add_patch_detector(model, training_samples)

    fold_models = ((fit_fold(fold.training_samples), fold.test_indices) for fold in folds)
    return predict_with_fold_models(samples, fold_models, probability_classes)


def predict_with_fold_models(
    samples: EmbeddedSamples,
    fold_models: Iterable[tuple[Model, np.ndarray]],
    probability_classes: Sequence[str] | None = None,
) -> Predictions:
    """As `predict_folds`, from each fold's fitted model and the indices of its test samples."""
    with_probabilities = probability_classes is not None
    class_index = pd.Index(probability_classes or [])
    predictions = Predictions.create_empty(
        len(samples), len(class_index) if with_probabilities else None
    )
    for model, test_indices in fold_models:
        test_samples = samples[test_indices]
        domains = mask_unseen_domains(test_samples.domain, model.domains)
        fold_predictions = model.predict_samples(
            replace(test_samples, domain=domains), None, with_probabilities
        )
        if with_probabilities:
            probabilities = np.zeros((len(test_samples), len(class_index)))
            class_columns = class_index.get_indexer(model.classes)
            probabilities[:, class_columns] = fold_predictions.probabilities
            fold_predictions = replace(fold_predictions, probabilities=probabilities)
        predictions[test_indices] = fold_predictions
    return predictions


def _generate_folds(
    samples: EmbeddedSamples, group_ids: np.ndarray, fold_ids: np.ndarray, method: Method, by: str
) -> Iterator[Fold]:
    splits = _generate_splits(group_ids, fold_ids)
    for fold_id, is_training, is_test in track_progress(
        splits, len(set(fold_ids)), "Cross-validating", "fits"
    ):
        classes = _list_classes(samples.label[is_training])
        try:
            method.validate_classes(classes)
        except ShiftgraphError:
            left_out_domain = fold_id if by == "site" else None
            raise _build_too_few_classes_error(classes, left_out_domain, group_ids) from None
        yield Fold(samples[is_training], np.flatnonzero(is_test))


def _generate_splits(
    group_ids: np.ndarray, fold_ids: np.ndarray
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Yield (fold id, training mask, test mask). Training excludes every tested sample's group."""
    for fold_id in sorted(set(fold_ids)):
        is_test = fold_ids == fold_id
        yield fold_id, ~np.isin(group_ids, group_ids[is_test]), is_test


def _count_unlearned_samples(
    labels: np.ndarray, group_ids: np.ndarray, fold_ids: np.ndarray
) -> dict[str, int]:
    """Return, by class, the number of samples whose fold has no training sample of that class."""
    counts: Counter[str] = Counter()
    for _, is_training, is_test in _generate_splits(group_ids, fold_ids):
        learned_labels = {*labels[is_training], None, UNKNOWN}
        counts.update(label for label in labels[is_test] if label not in learned_labels)
    return dict(sorted(counts.items()))


def _build_prediction_table(
    samples: EmbeddedSamples,
    fold_ids: np.ndarray,
    predictions: Predictions,
    probability_classes: Sequence[str] | None,
) -> pd.DataFrame:
    sample_columns = {
        "path": samples.path,
        "domain": samples.domain,
        "group": samples.group,
        "fold": fold_ids,
        "truth": samples.label,
    }
    sample_table = pd.DataFrame(
        {name: to_object_series(values) for name, values in sample_columns.items()}
    )
    # Clusters are not comparable between fits, and no fit has a policy.
    prediction_table = predictions.to_frame(probability_classes)
    return sample_table.join(prediction_table.drop(columns=["domain", "cluster", "review"]))


def _list_classes(labels: np.ndarray) -> list[str]:
    return sorted(set(labels) - {None, UNKNOWN})


def _build_too_few_classes_error(
    classes: list[str], left_out_domain: str | None, group_ids: np.ndarray
) -> ShiftgraphError:
    remaining = f"only {format_list(classes)}" if classes else "no class"
    if left_out_domain is None:
        left_out = "one fold"
        hint = (
            f"The images form {format_count(group_ids.max() + 1, 'independent group')}. "
            "Label each class in several patients, lots or bursts."
        )
    else:
        left_out = f"the site '{left_out_domain}'"
        hint = f'Label more classes at other sites, or use `by="group"`. {GROUPS_PER_SITE_HINT}'
    return ShiftgraphError(
        f"Without {left_out} and the groups of its images, {remaining} is left to fit on. {hint}"
    )
