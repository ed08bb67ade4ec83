"""`GradientMethod`: the one training loop, on frozen embeddings or through the encoder."""

import hashlib
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.base import Method
from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.gradient.adapter import TorchNetwork
from shiftgraph.methods.gradient.batch_sampler import BatchSampler
from shiftgraph.methods.gradient.checkpoint import CheckpointFile, TrainerState
from shiftgraph.methods.gradient.data_parallel import (
    LossFunction,
    average_across_ranks,
    distribute_loss_function,
)
from shiftgraph.methods.gradient.dataset import TensorDataset
from shiftgraph.methods.settings import choice_setting, float_setting, integer_setting
from shiftgraph.utils.distributed import is_distributed
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger, track_progress
from shiftgraph.utils.rng import LocalGeneratorMode, create_generator
from shiftgraph.utils.torch_devices import translate_gpu_errors

CHECKPOINT_INTERVAL_SECONDS = 60
_TIME_ESTIMATE_DELAY_SECONDS = 10
_HALVING_PERIOD_PERCENT = 30  # Shen et al. halve the rate every 3,000 of 10,000 steps
_SGD_MOMENTUM = 0.9


@dataclass(kw_only=True, eq=False, repr=False)
class GradientMethod(Method):
    """Base of the methods that train a PyTorch module by gradient descent.

    A subclass implements `_create_module` and `_compute_losses`. Its module has
    `initialise_from_data(dataset, generator)`, and maps (features, domain indices) to a
    `ModuleOutput`.

    Args:
        steps: The number of training steps. The last step's weights are kept.
        batch_size: Samples per domain and step.
        width: The output size of the linear layer after the encoder. None omits the layer.
        optimizer: "adam", or "sgd" with momentum 0.9.
        schedule: "cosine" decay, or "halving" after every 30% of the steps.
        learning_rate: The step size for the layers after the encoder.
        encoder_learning_rate: The step size for the encoder, when it is fine-tuned.
        weight_decay: The L2 penalty on all weights.
        start: "data" initialises the module as a whitened nearest-mean classifier, and "random"
            as PyTorch does.
        augmentation: When fine-tuning, a random crop with "flips" or with small "turns".
        batch_norm: Whether the encoder's batch norm statistics are "frozen" or "trained".
    """

    steps: int = integer_setting(100)
    batch_size: int = integer_setting(32, low=1)
    width: int | None = integer_setting(128, low=2, optional=True)
    optimizer: str = choice_setting("adam", "sgd")
    schedule: str = choice_setting("cosine", "halving")
    learning_rate: float = float_setting(1e-4)
    encoder_learning_rate: float = float_setting(1e-5)
    weight_decay: float = float_setting(5e-4)
    start: str = choice_setting("data", "random")
    augmentation: str = choice_setting("flips", "turns")
    batch_norm: str = choice_setting("frozen", "trained")

    _infers_domain: ClassVar[bool] = False  # see `TorchNetwork.infers_domain`
    # Where a module trains on frozen embeddings. At the default sizes a GPU is no faster.
    _frozen_training_device: ClassVar[str] = "cpu"

    @property
    def module_(self) -> Any:
        """The fitted PyTorch module, in float64."""
        network = self.predictor_.network
        assert isinstance(network, TorchNetwork)
        return network.module

    def _create_module(self, feature_count: int, class_count: int, domain_count: int) -> nn.Module:
        raise NotImplementedError

    def _compute_losses(self, module: Any, sampler: BatchSampler, step: int) -> Tensor:
        """Draw a batch, and return its loss: a scalar, or one value per domain."""
        raise NotImplementedError

    def _get_stage_lengths(self) -> list[int]:
        """Return the step count of each training stage. The schedule restarts with each."""
        return [self.steps]

    def _get_running_averages(self, module: Any) -> list[Tensor]:
        """Return the state that batches update without a gradient, to average across ranks."""
        return []

    def _finish_training(
        self, module: Any, dataset: TensorDataset, generator: torch.Generator
    ) -> None:
        """Complete the trained `module`. `dataset` holds the final encoder's embeddings."""

    def _backpropagate(
        self, losses: Tensor, parameters: list[Tensor], generator: torch.Generator
    ) -> None:
        losses.mean().backward()

    def _get_parameter_groups(self, module: Any) -> list[dict[str, Any]]:
        """Return the optimizer's parameter groups for `module`."""
        return [{"params": module.parameters(), "lr": self.learning_rate}]

    def _create_optimizer(self, module: nn.Module, sampler: BatchSampler) -> torch.optim.Optimizer:
        groups = self._get_parameter_groups(module)
        if sampler.backbone is not None:
            encoder_parameters = sampler.backbone.network.parameters()
            groups.append({"params": encoder_parameters, "lr": self.encoder_learning_rate})
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=_SGD_MOMENTUM, weight_decay=self.weight_decay)
        return torch.optim.Adam(groups, weight_decay=self.weight_decay, fused=True)

    def _compute_rate_factor(self, step: int, stage_length: int) -> float:
        """Return the multiplier of the learning rates at `step` of a stage."""
        if self.schedule == "halving":
            return 0.5 ** (100 * step // (_HALVING_PERIOD_PERCENT * stage_length))
        return (1 + math.cos(math.pi * step / stage_length)) / 2

    def _fit_network(self, training_set: TrainingSet) -> TorchNetwork:
        backbone = training_set.context.backbone
        sampler = BatchSampler(
            TensorDataset.from_training_set(training_set),
            create_generator(int(self.seed)),
            backbone,
            device=self._frozen_training_device if backbone is None else backbone.device,
        )
        module = self.train_module(sampler, training_set.context.checkpoint)
        dataset = sampler.embed_dataset()
        with torch.no_grad():
            self._finish_training(module, dataset, sampler.generator)
        training_set.features = dataset.features.numpy()
        return TorchNetwork(module, self._infers_domain)

    def _load_network(self, arrays: Mapping[str, np.ndarray]) -> TorchNetwork:
        with LocalGeneratorMode(create_generator()):
            module = self._create_module(
                self.n_features_in_, len(self.classes_), len(self.domains_)
            )
        return TorchNetwork.from_state(module, arrays, self._infers_domain)

    @translate_gpu_errors()
    @torch.enable_grad()
    def train_module(
        self, sampler: BatchSampler, checkpoint: CheckpointFile | None = None
    ) -> nn.Module:
        """Train a new module, and the sampler's backbone if it has one.

        Args:
            sampler: The source of batches and of random numbers.
            checkpoint: The file to resume from, which is also rewritten every minute.

        Returns:
            The module, on the CPU and in evaluation mode.

        Raises:
            ShiftgraphError: The loss is not finite, or `checkpoint` belongs to another run.
        """
        module = self._create_initialised_module(sampler).to(sampler.device).train()
        modules = nn.ModuleList([module])
        if sampler.backbone is not None:
            modules.append(sampler.backbone.network)
            sampler.backbone.configure_training(self.augmentation, self.batch_norm == "trained")
        optimizer = self._create_optimizer(module, sampler)
        state = TrainerState(self._compute_run_id(sampler), modules, optimizer, sampler.generator)
        first_step = checkpoint.restore(state) if checkpoint else 0
        scheduler = self._create_scheduler(optimizer, first_step)

        compute_losses: LossFunction = partial(self._compute_losses, module, sampler)
        is_data_parallel = sampler.backbone is not None and is_distributed()
        if is_data_parallel:
            compute_losses = distribute_loss_function(modules, compute_losses, sampler.generator)

        parameters: list[Tensor] = list(modules.parameters())
        last_save_time = time.monotonic()
        for step in _track_steps(range(first_step, sum(self._get_stage_lengths()))):
            optimizer.zero_grad()
            losses = compute_losses(step)
            self._backpropagate(losses, parameters, sampler.generator)
            # After the backward pass is queued, because this check waits for the GPU.
            if not losses.isfinite().all():
                raise ShiftgraphError(
                    f"Training diverged at step {step}. Lower the setting learning_rate."
                )
            optimizer.step()
            scheduler.step()
            if is_data_parallel:
                average_across_ranks(self._get_running_averages(module))
            if checkpoint and time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS:
                checkpoint.save(state, next_step=step + 1)
                last_save_time = time.monotonic()
        return module.cpu().eval()

    @torch.no_grad()
    def _create_initialised_module(self, sampler: BatchSampler) -> nn.Module:
        dataset = sampler.dataset
        with LocalGeneratorMode(sampler.generator):
            module: Any = self._create_module(
                dataset.features.shape[1], dataset.class_count, dataset.domain_count
            )
            module.initialise_from_data(dataset, sampler.generator)
        return module

    def _create_scheduler(self, optimizer: torch.optim.Optimizer, first_step: int) -> LambdaLR:
        factors = [
            self._compute_rate_factor(step, stage_length)
            for stage_length in self._get_stage_lengths()
            for step in range(stage_length)
        ]
        factors.append(0.0)  # the scheduler also advances after the last step
        return LambdaLR(optimizer, lambda elapsed_steps: factors[first_step + elapsed_steps])

    def _compute_run_id(self, sampler: BatchSampler) -> str:
        """Return a string that differs if the method, its settings or the samples differ."""
        dataset = sampler.dataset
        data_hash = hashlib.sha256()
        for values in (dataset.features.sum(1), dataset.class_indices, dataset.domain_indices):
            data_hash.update(values.numpy().tobytes())
        is_fine_tuning = sampler.backbone is not None
        return f"{type(self).__name__} {self.get_params()} {is_fine_tuning} {data_hash.hexdigest()}"


def _track_steps(steps: range) -> Iterator[int]:
    """Yield `steps` with a progress bar. If they are slow, log the remaining time once."""
    start_time, has_logged = 0.0, False
    for completed_count, step in enumerate(track_progress(steps, len(steps), "Training", "steps")):
        if completed_count == 1:  # the first step is not timed, because it also decodes the images
            start_time = time.monotonic()
        elif completed_count > 1 and not has_logged:
            elapsed_seconds = time.monotonic() - start_time
            if elapsed_seconds > _TIME_ESTIMATE_DELAY_SECONDS:
                seconds_per_step = elapsed_seconds / (completed_count - 1)
                remaining = _format_duration(seconds_per_step * (len(steps) - completed_count))
                logger.info("Training will take about %s more.", remaining)
                has_logged = True
        yield step


def _format_duration(seconds: float) -> str:
    minutes = math.ceil(seconds / 60)
    if minutes < 120:
        return format_count(minutes, "minute")
    return format_count(round(minutes / 60), "hour")
