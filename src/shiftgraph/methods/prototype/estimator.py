"""`PrototypeGraph`: the default method as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shiftgraph.data.names import DEFAULT_DOMAIN
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.incremental import IncrementalMethod
from shiftgraph.methods.inference import Predictor, add_prefix, select_by_prefix
from shiftgraph.methods.input_parsing import parse_labels
from shiftgraph.methods.network import Network
from shiftgraph.methods.out_of_fold import OutOfFoldPredictions
from shiftgraph.methods.prototype.discriminant import Discriminant
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.knn_novelty import SCORE_SLOPES_KEY
from shiftgraph.methods.prototype.network import PrototypeNetwork
from shiftgraph.methods.prototype.pipeline import FitDiagnostics, fit_prototype_model
from shiftgraph.methods.prototype.pooling import PooledStatistics
from shiftgraph.methods.settings import float_setting, integer_setting
from shiftgraph.methods.training_state import SampleIndex
from shiftgraph.methods.training_state.vocabulary import encode_labels
from shiftgraph.stats.near_duplicates import match_near_duplicates
from shiftgraph.utils.formatting import format_count

# With fewer, the threshold that keeps `false_unknowns` accepts nearly every image.
MIN_SINGLE_CLASS_LABELS = 10


@dataclass(kw_only=True, eq=False, repr=False)
class PrototypeGraph(IncrementalMethod):
    """A prototype for each class in each domain, refined on a k-NN graph of unlabelled samples.

    Attributes:
        false_unknowns: The fraction of a domain's known samples that may be predicted "unknown",
            as measured by cross-validation.
        unknown_threshold: A sample is "unknown" if its `unknown_score` exceeds this. 0.5 gives the
            rate `false_unknowns`, lower values reject more, and 1 never rejects. Changing it needs
            no refit.
        steps: Training steps when the encoder is fine-tuned. None chooses by device.
        batch_size: The batch size for fine-tuning. None chooses by device.
        hyperparameters_: The constants of the fit, which `adapt` reuses.
        diagnostics_: The selected shrinkage and the out-of-fold predictions, after `fit`.
    """

    false_unknowns: float = float_setting(0.06, low=0.001, high=0.5)
    unknown_threshold: float = float_setting(0.5, high=1)
    steps: int | None = integer_setting(None, optional=True)
    batch_size: int | None = integer_setting(None, low=1, optional=True)

    hyperparameters_ = Hyperparameters()  # `set_state` replaces these with a saved model's.

    def validate_classes(self, classes: Any) -> None:
        if not len(classes):
            raise ShiftgraphError(
                "The labels name no class, and at least one is needed. Put images in SITE/CLASS "
                "directories, or fill a table's 'label' column."
            )

    def _fit_samples(self, training_set: TrainingSet, index: SampleIndex) -> None:
        label_count = int(training_set.has_class.sum())
        has_too_few_labels = len(self.classes_) == 1 and label_count < MIN_SINGLE_CLASS_LABELS
        if has_too_few_labels and not training_set.context.is_provisional:
            raise ShiftgraphError(
                f"The labels name one class, '{self.classes_[0]}', with "
                f"{format_count(label_count, 'sample')}. Telling one class from everything else "
                f"needs at least {MIN_SINGLE_CLASS_LABELS} images, and 30 or more work much "
                "better. Add images of it, or label a second class."
            )
        super()._fit_samples(training_set, index)

    def _fine_tune_encoder(self, training_set: TrainingSet) -> TrainingSet:
        from shiftgraph.methods.gradient.fine_tuning import fine_tune_encoder  # imports PyTorch

        return fine_tune_encoder(self, training_set, self.steps, self.batch_size)

    def _fit_predictor(self) -> Predictor:
        # With one class, the lenient thresholds for new domains would accept nearly every anomaly.
        expects_new_domains = list(self.domains_) != [DEFAULT_DOMAIN] and len(self.classes_) > 1
        predictor, self.diagnostics_ = fit_prototype_model(
            PooledStatistics.from_state(self.training_state_),
            self.hyperparameters_,
            self.false_unknowns,
            expects_new_domains,
        )
        return predictor

    def _load_network(self, arrays: Mapping[str, np.ndarray]) -> Network:
        neighbour_count = self.hyperparameters_.neighbour_count
        # Files before format 3 lack these arrays, and the defaults have no effect on a prediction.
        defaults = Discriminant.create_empty().to_arrays()
        defaults[SCORE_SLOPES_KEY] = np.zeros(len(self.domains_), np.float32)
        arrays = {**defaults, **arrays}
        return PrototypeNetwork.from_arrays(arrays, neighbour_count=neighbour_count)

    def held_out(self) -> OutOfFoldPredictions:
        return self.diagnostics_.out_of_fold

    def find_near_duplicates(self, X: Any, y: Any, *, strict: bool = False) -> np.ndarray:
        state = self.training_state_
        references = state.index[state.index.is_stored & state.index.has_class]
        parameters = self.hyperparameters_.near_duplicates
        return match_near_duplicates(
            self._validate_features(X),
            encode_labels(parse_labels(y), self.classes_),
            state.embeddings[references.embedding_indices],
            references.label_indices,
            references.domain_indices,
            replace(parameters, common_fraction=1.0) if strict else parameters,
        )

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            **super().get_state(),
            **add_prefix("recipe.", self.hyperparameters_.to_arrays()),
            **add_prefix("checks.", self.diagnostics_.to_arrays()),
        }

    def set_state(
        self, arrays: Mapping[str, np.ndarray], classes: list[str], domains: list[str]
    ) -> Self:
        self.hyperparameters_ = Hyperparameters.from_arrays(select_by_prefix("recipe.", arrays))
        self.diagnostics_ = FitDiagnostics.from_arrays(select_by_prefix("checks.", arrays))
        return super().set_state(arrays, classes, domains)
