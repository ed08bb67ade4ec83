"""Encoder fine-tuning for the default method, which keeps the result only if it validates."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from shiftgraph.methods.base import Method
from shiftgraph.methods.dataset import UNLABELLED_INDEX, TrainingSet
from shiftgraph.methods.gradient.backbone import Backbone
from shiftgraph.methods.gradient.batch_sampler import BatchSampler
from shiftgraph.methods.gradient.dataset import TensorDataset
from shiftgraph.methods.gradient.fine_tuning_validation import (
    AccuracyComparison,
    score_samples,
    select_held_out_groups,
    select_masked_cells,
)
from shiftgraph.methods.gradient.trainer import GradientMethod
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger
from shiftgraph.utils.rng import create_generator

# A CPU gains no throughput from a large batch, so it takes smaller ones.
CPU_STEPS, CPU_BATCH_SIZE = 300, 16
GPU_STEPS, GPU_BATCH_SIZE = 500, 32
_DEFAULT_ENCODER_COST = 22.5e6 * 224**2  # parameters times pixels
_TRAINABLE_LAYER_FRACTION = 0.5
_LAYER_RATE_DECAY = 0.8  # the factor on the learning rate for each layer below the top one
_WARM_UP_FRACTION = 0.1
_MAX_GRADIENT_NORM = 1.0
_RIDGE_LOGIT_SCALE = 8  # turns a ridge score, which is near 0 or 1, into a logit
_MAX_RIDGE_SAMPLES = 4096


def fine_tune_encoder(
    method: Method, training_set: TrainingSet, steps: int | None, batch_size: int | None
) -> TrainingSet:
    """Fine-tune `training_set.context.backbone`, and keep it if that improves `method`.

    Args:
        method: The method whose accuracy on held-out samples decides. It is not modified.
        training_set: The samples, with the frozen encoder's embeddings.
        steps: None chooses by the device and the size of the encoder.
        batch_size: None chooses by the device.

    Returns:
        The samples with the tuned encoder's embeddings, and with `seen_by_encoder` set for those
        that it was trained on. If tuning is discarded, `training_set` itself.
    """
    class_indices = training_set.class_indices
    is_labelled = class_indices >= 0
    is_masked = np.zeros_like(is_labelled)
    observed_cells = training_set.get_observed_cells()
    if not observed_cells.all():
        masked_cells = select_masked_cells(observed_cells, training_set.rng)
        is_masked = is_labelled & masked_cells[training_set.domain_indices, class_indices.clip(0)]
        if not is_masked.any():
            return _keep_frozen_encoder(
                training_set,
                "no class can be masked at one site and still be learned at another, so the "
                "effect on the classes that a site has no labels for cannot be validated",
            )
    is_held_out = is_labelled & ~is_masked & select_held_out_groups(training_set)
    is_trained = is_labelled & ~is_masked & ~is_held_out
    if not is_held_out.any() or len(np.unique(class_indices[is_trained])) < 2:
        return _keep_frozen_encoder(
            training_set, "there are too few labelled groups to validate it"
        )

    tuned_set = replace(
        training_set,
        features=_train_backbone(training_set, is_trained, steps, batch_size),
        seen_by_encoder=is_trained,
    )
    subsets = {"held-out images": is_held_out, "classes masked at their site": is_masked}
    comparisons = _compare_encoders(method, training_set, tuned_set, subsets)
    summary = "balanced accuracy is " + ", and ".join(
        f"{comparison} on {name}" for name, comparison in comparisons.items()
    )
    if not all(comparison.is_improvement for comparison in comparisons.values()):
        return _keep_frozen_encoder(training_set, f"it did not clearly help: {summary}")
    logger.info("Keeping the tuned encoder: %s.", summary)
    return tuned_set


def get_default_steps(backbone: Backbone) -> int:
    """On a CPU, return as many steps as take a few minutes.

    This is a count and not a time limit, so that a seed gives the same result on any CPU.
    """
    if backbone.device.type != "cpu":
        return GPU_STEPS
    parameter_count = sum(parameter.numel() for parameter in backbone.network.parameters())
    relative_cost = parameter_count * backbone.image_size**2 / _DEFAULT_ENCODER_COST
    return math.ceil(CPU_STEPS / max(1, relative_cost))


def _train_backbone(
    training_set: TrainingSet, is_trained: np.ndarray, steps: int | None, batch_size: int | None
) -> np.ndarray:
    """Train on the samples where `is_trained`, and return the new embeddings of all samples."""
    backbone: Backbone = training_set.context.backbone
    steps = get_default_steps(backbone) if steps is None else steps
    batch_size = batch_size or (CPU_BATCH_SIZE if backbone.device.type == "cpu" else GPU_BATCH_SIZE)
    logger.info(
        "Fine-tuning on %s for %s.",
        format_count(int(is_trained.sum()), "image"),
        format_count(steps, "step"),
    )
    visible_labels = np.where(is_trained, training_set.class_indices, UNLABELLED_INDEX)
    dataset = TensorDataset.from_training_set(replace(training_set, class_indices=visible_labels))
    seed = int(training_set.rng.integers(2**31))
    sampler = BatchSampler(dataset, create_generator(seed), backbone, backbone.device)
    trainer = EncoderTrainer(steps=steps, batch_size=batch_size, seed=seed)
    trainer.train_module(sampler, training_set.context.checkpoint)
    return backbone.embed_all().numpy()


def _compare_encoders(
    method: Method, frozen_set: TrainingSet, tuned_set: TrainingSet, subsets: dict[str, np.ndarray]
) -> dict[str, AccuracyComparison]:
    """Fit `method` with each encoder on the samples that tuning saw, and score each subset."""
    is_train = tuned_set.seen_by_encoder
    is_test = np.logical_or.reduce(list(subsets.values()))
    frozen_is_correct = score_samples(method, frozen_set[is_train], frozen_set[is_test])
    tuned_is_correct = score_samples(method, tuned_set[is_train], tuned_set[is_test])
    return {
        name: AccuracyComparison.from_outcomes(
            frozen_is_correct[is_in_subset[is_test]],
            tuned_is_correct[is_in_subset[is_test]],
            frozen_set.class_indices[is_in_subset],
            frozen_set.fold_hashes[is_in_subset],
        )
        for name, is_in_subset in subsets.items()
        if is_in_subset.any()
    }


def _keep_frozen_encoder(training_set: TrainingSet, reason: str) -> TrainingSet:
    training_set.context.backbone.discard_changes()
    logger.warning("Keeping the frozen encoder instead of fine-tuning, because %s.", reason)
    return training_set


class RidgeHead(nn.Module):
    """A linear classifier on standardised features, initialised by ridge regression."""

    mean: Tensor
    scale: Tensor

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(feature_count, class_count)
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))

    def initialise_from_data(self, dataset: TensorDataset, generator: torch.Generator) -> None:
        labelled = dataset[dataset.has_class]
        samples = labelled[torch.randperm(len(labelled), generator=generator)[:_MAX_RIDGE_SAMPLES]]
        deviations = samples.features.std(0)
        self.mean = samples.features.mean(0)
        # The added term stops a nearly constant feature from being amplified.
        self.scale = 1 / (deviations + deviations.median() / 4 + 1e-12)
        inputs = self._standardise(samples.features).double().numpy()
        targets = one_hot(samples.class_indices, dataset.class_count).double().numpy()
        ridge = RidgeCV(alphas=len(samples) * np.geomspace(1e-2, 10, 7)).fit(inputs, targets)
        self.linear.weight.copy_(_RIDGE_LOGIT_SCALE * torch.from_numpy(ridge.coef_))
        self.linear.bias.copy_(_RIDGE_LOGIT_SCALE * torch.from_numpy(ridge.intercept_))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self._standardise(features))

    def _standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


@dataclass(kw_only=True, eq=False, repr=False)
class EncoderTrainer(GradientMethod):
    """Trains the encoder's upper layers under a `RidgeHead`, which is then discarded."""

    encoder_learning_rate: float = 5e-5
    weight_decay: float = 0.05
    augmentation: str = "turns"

    def _create_module(self, feature_count: int, class_count: int, domain_count: int) -> RidgeHead:
        return RidgeHead(feature_count, class_count)

    def _create_optimizer(self, module: nn.Module, sampler: BatchSampler) -> torch.optim.Optimizer:
        assert sampler.backbone is not None
        groups: list[dict] = [{"params": module.parameters(), "lr": self.learning_rate}]
        trainable_layers = sampler.backbone.freeze_lower_layers(_TRAINABLE_LAYER_FRACTION)
        for depth, parameters in enumerate(trainable_layers):
            learning_rate = self.encoder_learning_rate * _LAYER_RATE_DECAY**depth
            groups.append({"params": parameters, "lr": learning_rate})
        return torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=True)

    def _backpropagate(
        self, losses: Tensor, parameters: list[Tensor], generator: torch.Generator
    ) -> None:
        super()._backpropagate(losses, parameters, generator)
        nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)

    def _compute_rate_factor(self, step: int, stage_length: int) -> float:
        warm_up_factor = min(1, (step + 1) / math.ceil(_WARM_UP_FRACTION * stage_length))
        return warm_up_factor * super()._compute_rate_factor(step, stage_length)

    def _compute_losses(self, module: RidgeHead, sampler: BatchSampler, step: int) -> Tensor:
        batch = sampler.load_batch(sampler.sample_by_cell(self.batch_size))
        # Only the domain's observed classes compete, so recognising the domain lowers no loss.
        is_observed = sampler.observed_cells[batch.domain_indices]
        logits = module(batch.features).masked_fill(~is_observed, -torch.inf)
        return cross_entropy(logits, batch.class_indices)
