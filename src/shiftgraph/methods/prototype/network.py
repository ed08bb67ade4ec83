"""The default method's inference formula, which `predict` and the ONNX export share."""

from dataclasses import dataclass

import numpy as np

from shiftgraph.methods.network import Network, NetworkOutput, saved_array, saved_component
from shiftgraph.methods.prototype.calibration import LogitTransform
from shiftgraph.methods.prototype.discriminant import Discriminant
from shiftgraph.methods.prototype.knn_novelty import KnnReferenceSet
from shiftgraph.methods.prototype.random_effects import Prototypes
from shiftgraph.methods.prototype.rejection import RejectionRule
from shiftgraph.methods.prototype.whitening import WhiteningTransform


@dataclass(frozen=True, eq=False)
class PrototypeNetwork(Network):
    """Scores a sample with its domain's prototypes and the discriminant, and scores its novelty.

    Attributes:
        neighbour_count: The k of the k-NN novelty score. It is saved with the hyperparameters.
        sample_size_offsets: Added to the cosines, shape (n_domains, n_classes).
        unknown_centroids: Unit centroids of the samples labelled `unknown`, possibly none.
    """

    neighbour_count: int
    whitening: WhiteningTransform = saved_component(WhiteningTransform)
    prototypes: Prototypes = saved_component(Prototypes)
    sample_size_offsets: np.ndarray = saved_array("allowance")
    discriminant: Discriminant = saved_component(Discriminant)
    logit_transform: LogitTransform = saved_component(LogitTransform)
    rejection_rule: RejectionRule = saved_component(RejectionRule)
    knn_references: KnnReferenceSet = saved_component(KnnReferenceSet)
    unknown_centroids: np.ndarray = saved_array("examples")

    def forward(
        self, features: np.ndarray, domain_indices: np.ndarray, domain_is_given: np.ndarray
    ) -> NetworkOutput:
        whitened = self.whitening.apply(features)
        unit_features = self.prototypes.compute_unit_features(whitened, domain_indices)
        cosines = self.prototypes.compute_cosines(unit_features, domain_indices)
        prototype_scores = cosines + self.sample_size_offsets[domain_indices]

        def compute_scores(adapted: bool) -> np.ndarray:
            if not len(self.discriminant):
                return prototype_scores
            return self.discriminant.blend_scores(
                prototype_scores, features, domain_indices, adapted=adapted
            )

        knn_scores = labelled_unknown_cosines = None
        if len(self.knn_references):
            # Self-training raises the scores of a novel cluster too, so novelty ignores it.
            knn_scores = self.knn_references.compute_scores(
                whitened, compute_scores(adapted=False), domain_indices, self.neighbour_count
            )
        if len(self.unknown_centroids):
            labelled_unknown_cosines = (unit_features @ self.unknown_centroids.T).max(axis=1)
        return NetworkOutput(
            logits=self.logit_transform.compute_logits(
                compute_scores(adapted=True), domain_indices
            ),
            unknown_score=self.rejection_rule.compute_unknown_score(
                cosines, domain_indices, domain_is_given, knn_scores, labelled_unknown_cosines
            ),
            features=unit_features,
            logit_adjustment=self.logit_transform.logit_adjustments[domain_indices],
        )
