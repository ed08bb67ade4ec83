"""The `DEGAA` estimator and its three training stages."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftgraph.data.names import UNKNOWN
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.gradient.batch_sampler import BatchSampler
from shiftgraph.methods.gradient.dataset import TensorDataset
from shiftgraph.methods.gradient.degaa.domain_embedding import (
    QUERY_SIZE,
    SUPPORT_SIZE,
    compute_episode_loss,
)
from shiftgraph.methods.gradient.degaa.network import DEGAAConfig, DEGAANetwork
from shiftgraph.methods.gradient.degaa.pseudo_labels import assign_pseudo_labels
from shiftgraph.methods.gradient.trainer import GradientMethod
from shiftgraph.methods.settings import choice_setting, float_setting, integer_setting


@dataclass(kw_only=True, eq=False, repr=False)
class DEGAA(GradientMethod):
    """Open-set adaptation from labelled samples (sources) to unlabelled ones (targets).

    Reference: Lal et al., "Open-Set Multi-Source Multi-Target Domain Adaptation", 2021.
    `GradientMethod` documents the other training settings.

    Args:
        episodes: Steps of the first stage, which trains the domain embedding.
        warm_up: Steps of the second stage, which trains on the sources.
        steps: Steps of the third stage, which trains on sources and pseudo-labelled targets.
        refresh: Steps between two rounds of pseudo-labelling, K.
        batch_size: Sources per step, and as many targets.
        layers: The number of graph layers, L.
        heads: The number of attention heads.
        target_weight: The weight of the target loss, lambda.
        domain_embedding: How it joins the features: "concatenate", "multiply" or "none".
        aggregation: "attention", or the ablation's "affinity" matrix.
        attention_scaling: Divide attention scores by sqrt(head size). Eq. 6 does not.
        classifiers: One "shared" head, or Eq. 8's "separate" source and target heads.
        label_smoothing: As in the authors' code. Eq. 8 has none.
        lof: What the local outlier factor is fitted on: "seeded", "sources" or, as in the paper,
            "targets".
        lof_neighbours: The neighbourhood size of the local outlier factor and of the vote.
        outlier_vote: The fraction of a target's two-hop neighbours that must be outliers for it to
            be pseudo-labelled `unknown`. 0 disables the vote, as in the paper.
        unknown_threshold: The `unknown_score` above which the label is `unknown`.

    Attributes:
        pseudo_labels_: Each round's labels of the targets, shape (n_rounds, n_targets). Not saved.
    """

    steps: int = integer_setting(200, low=1)
    batch_size: int = integer_setting(48, low=1)
    learning_rate: float = float_setting(3e-4)
    episodes: int = integer_setting(30)
    warm_up: int = integer_setting(30)
    refresh: int = integer_setting(50, low=1)
    layers: int = integer_setting(2)
    heads: int = integer_setting(4, low=1)
    target_weight: float = float_setting(1.0)
    domain_embedding: str = choice_setting("concatenate", "multiply", "none")
    aggregation: str = choice_setting("attention", "affinity")
    attention_scaling: bool = choice_setting(True, False)
    classifiers: str = choice_setting("shared", "separate")
    label_smoothing: float = float_setting(0.1, high=1)
    lof: str = choice_setting("seeded", "sources", "targets")
    lof_neighbours: int = integer_setting(10, low=1)
    outlier_vote: float = float_setting(0.75, high=1)
    unknown_threshold: float = float_setting(0.5, high=1)

    legacy_settings: ClassVar[dict[str, Any]] = {"outlier_vote": 0.0}
    _infers_domain: ClassVar[bool] = True

    def validate_run(self, fine_tune: bool, has_unlabelled: bool) -> None:
        if not has_unlabelled:
            raise ShiftgraphError(
                "DEGAA needs unlabelled images to adapt to. Add them as SITE/unlabelled/image or "
                "as rows with an empty label, or use the default method."
            )

    def _create_module(
        self, feature_count: int, class_count: int, domain_count: int
    ) -> DEGAANetwork:
        width = self.width or feature_count
        if width % self.heads:
            raise ShiftgraphError(f"The width, {width}, must be a multiple of heads, {self.heads}.")
        settings = {field.name: getattr(self, field.name) for field in fields(DEGAAConfig)}
        return DEGAANetwork(DEGAAConfig(**settings), feature_count, class_count, domain_count)

    def _get_stage_lengths(self) -> list[int]:
        return [self.episodes, self.warm_up, self.steps]

    def _compute_losses(self, module: DEGAANetwork, sampler: BatchSampler, step: int) -> Tensor:
        if step < self.episodes:
            return self._compute_episode_loss(module, sampler)
        if step == self.episodes:
            with torch.no_grad():
                module.domain_embedding.update_domain_means(
                    sampler.dataset.features, sampler.dataset.domain_indices
                )
        adaptation_step = step - self.episodes - self.warm_up
        if adaptation_step < 0:
            return self._compute_warm_up_loss(module, sampler)
        if adaptation_step % self.refresh == 0:
            self._update_pseudo_labels(module, sampler)
        return self._compute_adaptation_loss(module, sampler)

    def _compute_episode_loss(self, module: DEGAANetwork, sampler: BatchSampler) -> Tensor:
        """Train the domain embedding on the frozen encoder's output, also when fine-tuning."""
        indices = sampler.sample_per_pool(sampler.domain_pools, SUPPORT_SIZE + QUERY_SIZE)
        features = sampler.dataset.features[indices].to(sampler.device)
        return compute_episode_loss(module.domain_embedding.embed_samples(features))

    def _compute_warm_up_loss(self, module: DEGAANetwork, sampler: BatchSampler) -> Tensor:
        indices = sampler.sample_across_pools(sampler.source_pools, self.batch_size)
        batch = sampler.load_batch(indices)
        logits = module.head(module.project_features(batch.features, batch.domain_indices))
        head_targets = _to_head_indices(batch.class_indices, sampler.dataset.class_count)
        return cross_entropy(logits, head_targets, label_smoothing=self.label_smoothing)

    def _compute_adaptation_loss(self, module: DEGAANetwork, sampler: BatchSampler) -> Tensor:
        """Eq. 8, on `batch_size` sources followed by as many targets."""
        source_indices = sampler.sample_across_pools(sampler.source_pools, self.batch_size)
        target_indices = sampler.sample_across_pools(sampler.target_pools, self.batch_size)
        indices = torch.cat([source_indices, target_indices])
        head_targets = module.history.class_indices[-1][indices.to(sampler.device)]
        is_target = torch.arange(len(indices), device=sampler.device) >= self.batch_size
        batch = sampler.load_batch(indices)
        projected = module.project_features(batch.features, batch.domain_indices)
        logits = module.head(module.graph(projected, is_target), is_target)
        losses = cross_entropy(
            logits, head_targets, label_smoothing=self.label_smoothing, reduction="none"
        )
        source_loss, target_loss = losses.view(2, self.batch_size).mean(1)
        return source_loss + self.target_weight * target_loss

    @torch.no_grad()
    def _update_pseudo_labels(self, module: DEGAANetwork, sampler: BatchSampler) -> None:
        dataset = sampler.embed_dataset()
        projected = module.project_features(
            dataset.features.to(sampler.device), dataset.domain_indices.to(sampler.device)
        )
        class_indices = _to_head_indices(dataset.class_indices, dataset.class_count)
        class_indices[dataset.is_unlabelled] = assign_pseudo_labels(
            replace(dataset, features=projected.cpu()),
            lof_reference=self.lof,
            neighbour_count=self.lof_neighbours,
            min_outlier_vote=self.outlier_vote,
            generator=sampler.generator,
        )
        module.history.append(class_indices)

    def _finish_training(
        self, module: DEGAANetwork, dataset: TensorDataset, generator: torch.Generator
    ) -> None:
        head_names = np.array([*self.classes_, UNKNOWN], dtype=object)
        target_history = module.history.class_indices[:, dataset.is_unlabelled]
        self.pseudo_labels_ = head_names[target_history.numpy()]
        del module.history
        module.store_nodes(dataset, generator)


def _to_head_indices(class_indices: Tensor, class_count: int) -> Tensor:
    """Map the negative indices to the head's last output, which is `unknown`."""
    return class_indices.where(class_indices >= 0, class_count)
