"""The baselines of Shen et al. (2022). Each is a loss function for the shared training loop."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.gradient.batch_sampler import Batch, BatchSampler
from shiftgraph.methods.gradient.dataset import TensorDataset
from shiftgraph.methods.gradient.layers import LinearHeads, ModuleOutput, Neck, fit_nearest_mean
from shiftgraph.methods.gradient.trainer import GradientMethod
from shiftgraph.methods.settings import float_setting
from shiftgraph.utils.distributed import is_distributed
from shiftgraph.utils.rng import draw_beta

_MASKED_LOGIT = -1e4  # finite, so that a domain without labels has a uniform softmax
_MIXSTYLE_PROBABILITY = 0.5  # that a stage mixes styles in a given step
_MIXSTYLE_REQUIREMENT = (
    "mixstyle acts inside a convolutional encoder. "
    'Use `fine_tune=True` with one, such as `encoder="resnet18.tv_in1k"`.'
)


class SharedClassifier(nn.Module):
    """A neck and one linear head for all domains."""

    def __init__(
        self, feature_count: int, class_count: int, width: int | None, data_initialised: bool
    ) -> None:
        super().__init__()
        self.data_initialised = data_initialised
        self.neck = Neck(feature_count, width, whiten=data_initialised)
        self.head = LinearHeads(self.neck.width, class_count)

    def initialise_from_data(self, dataset: TensorDataset, generator: torch.Generator) -> None:
        if self.data_initialised:
            labelled = dataset[dataset.has_class]
            self.neck.initialise_from_data(labelled.features)
            self.head.initialise_from_data(self.neck(labelled.features), labelled.class_indices)

    def forward(self, features: Tensor, domain_indices: Tensor) -> ModuleOutput:
        features = self.neck(features)
        return ModuleOutput.from_logits(self.head(features), features)


class PerDomainClassifier(nn.Module):
    """A shared neck, and for each domain a linear head over the classes that it has labels for."""

    observed_cells: Tensor

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        domain_count: int,
        width: int | None,
        data_initialised: bool,
    ) -> None:
        super().__init__()
        self.data_initialised = data_initialised
        self.neck = Neck(feature_count, width, whiten=data_initialised)
        self.weight = nn.Parameter(torch.zeros(domain_count, class_count, self.neck.width))
        self.bias = nn.Parameter(torch.zeros(domain_count, class_count))
        self.register_buffer("observed_cells", torch.zeros_like(self.bias, dtype=torch.bool))

    def initialise_from_data(self, dataset: TensorDataset, generator: torch.Generator) -> None:
        self.observed_cells.copy_(dataset.get_observed_cells())
        if not self.data_initialised:
            bound = self.neck.width**-0.5  # as in nn.Linear
            self.weight.uniform_(-bound, bound, generator=generator)
            return
        labelled = dataset[dataset.has_class]
        self.neck.initialise_from_data(labelled.features)
        for domain_index in labelled.domain_indices.unique():
            samples = labelled[labelled.domain_indices == domain_index]
            weight, bias = fit_nearest_mean(self.neck(samples.features), samples.class_indices)
            self.weight[domain_index, self.observed_cells[domain_index]] = weight
            self.bias[domain_index, self.observed_cells[domain_index]] = bias

    def forward(self, features: Tensor, domain_indices: Tensor) -> ModuleOutput:
        features = self.neck(features)
        logits = (self.weight[domain_indices] @ features[:, :, None])[..., 0]
        logits = logits + self.bias[domain_indices]
        logits = logits.masked_fill(~self.observed_cells[domain_indices], _MASKED_LOGIT)
        return ModuleOutput.from_logits(logits, features)


class ERM(GradientMethod):
    """Empirical risk minimisation: one classifier, with all domains weighted equally."""

    def _create_module(self, feature_count: int, class_count: int, domain_count: int) -> nn.Module:
        return SharedClassifier(feature_count, class_count, self.width, self.start == "data")

    def _compute_losses(self, module: nn.Module, sampler: BatchSampler, step: int) -> Tensor:
        batch = sampler.load_batch(sampler.sample_per_pool(sampler.labelled_pools, self.batch_size))
        logits = module(batch.features, batch.domain_indices).logits
        return self._compute_domain_losses(module, logits, batch)

    def _compute_domain_losses(self, module: Any, logits: Tensor, batch: Batch) -> Tensor:
        return self._average_by_domain(cross_entropy(logits, batch.class_indices, reduction="none"))

    def _average_by_domain(self, sample_values: Tensor) -> Tensor:
        """A batch holds `batch_size` consecutive samples of each domain."""
        return sample_values.view(-1, self.batch_size).mean(1)


class STL(ERM):
    """Single-task learning: each domain's head is trained on that domain's labels only."""

    def _create_module(self, feature_count: int, class_count: int, domain_count: int) -> nn.Module:
        return PerDomainClassifier(
            feature_count, class_count, domain_count, self.width, self.start == "data"
        )


class PCGrad(ERM):
    """Projects conflicting components out of each domain's gradient (Yu et al. 2020)."""

    def validate_run(self, fine_tune: bool, has_unlabelled: bool) -> None:
        if fine_tune and is_distributed():
            raise ShiftgraphError("pcgrad computes its own gradients, so run it without torchrun.")

    def _backpropagate(
        self, losses: Tensor, parameters: list[Tensor], generator: torch.Generator
    ) -> None:
        domain_gradients = []
        for loss in losses:
            gradients = torch.autograd.grad(
                loss, parameters, retain_graph=True, materialize_grads=True
            )
            domain_gradients.append(torch.cat([gradient.flatten() for gradient in gradients]))
        merged = project_conflicting_gradients(torch.stack(domain_gradients), generator).mean(0)
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, gradient in zip(parameters, merged.split(sizes), strict=True):
            # A fused optimizer requires the parameter's memory format, which may be channels-last.
            parameter.grad = torch.empty_like(parameter).copy_(gradient.view(parameter.shape))


class WeighLosses(ERM):
    """Weights each domain's loss by a learned homoscedastic uncertainty (Kendall et al. 2018)."""

    def _create_module(self, feature_count: int, class_count: int, domain_count: int) -> nn.Module:
        module = super()._create_module(feature_count, class_count, domain_count)
        module.register_parameter("log_variances", nn.Parameter(torch.zeros(domain_count)))
        return module

    def _compute_domain_losses(self, module: Any, logits: Tensor, batch: Batch) -> Tensor:
        losses = super()._compute_domain_losses(module, logits, batch)
        log_variances = module.log_variances[batch.domain_indices[:: self.batch_size]]
        return losses / log_variances.exp() + log_variances / 2


@dataclass(kw_only=True, eq=False, repr=False)
class Mixup(ERM):
    """Trains on convex combinations of two samples (Zhang et al. 2018).

    It mixes pixels when fine-tuning, and embeddings otherwise.

    Args:
        alpha: The mixing weight is drawn from Beta(alpha, alpha).
    """

    alpha: float = float_setting(0.2, low=1e-3)

    def _compute_losses(self, module: nn.Module, sampler: BatchSampler, step: int) -> Tensor:
        indices = sampler.sample_per_pool(sampler.labelled_pools, self.batch_size)
        own_weight = float(draw_beta(self.alpha, (), sampler.generator))
        partners = torch.randperm(indices.numel(), generator=sampler.generator)
        batch = sampler.load_batch(
            indices, lambda values: values[partners].lerp(values, own_weight)
        )
        logits = module(batch.features, batch.domain_indices).logits
        own_loss = cross_entropy(logits, batch.class_indices)
        partner_loss = cross_entropy(logits, batch.class_indices[partners])
        return partner_loss.lerp(own_loss, own_weight)


@dataclass(kw_only=True, eq=False, repr=False)
class MixStyle(ERM):
    """Mixes the channel statistics of images inside a convolutional encoder (Zhou et al. 2021).

    Args:
        alpha: Each image's mixing weight is drawn from Beta(alpha, alpha).
    """

    alpha: float = float_setting(0.1, low=1e-3)

    def validate_run(self, fine_tune: bool, has_unlabelled: bool) -> None:
        if not fine_tune:
            raise ShiftgraphError(_MIXSTYLE_REQUIREMENT)

    def _compute_losses(self, module: nn.Module, sampler: BatchSampler, step: int) -> Tensor:
        stages = sampler.backbone.get_early_stages() if sampler.backbone else []
        if not stages:
            raise ShiftgraphError(_MIXSTYLE_REQUIREMENT)

        def mix_output(stage: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            return mix_styles(output, self.alpha, sampler.generator)

        with ExitStack() as hooks:
            for stage in stages:
                if torch.rand((), generator=sampler.generator) < _MIXSTYLE_PROBABILITY:
                    hooks.enter_context(stage.register_forward_hook(mix_output))
            return super()._compute_losses(module, sampler, step)


@dataclass(kw_only=True, eq=False, repr=False)
class IRM(ERM):
    """Invariant risk minimisation, in the IRMv1 form (Arjovsky et al. 2019).

    Args:
        penalty: The weight of each domain's squared gradient with respect to a logit scale.
    """

    penalty: float = float_setting(1.0)

    def _compute_domain_losses(self, module: Any, logits: Tensor, batch: Batch) -> Tensor:
        losses = super()._compute_domain_losses(module, logits, batch)
        gradients = self._average_by_domain(compute_scale_gradients(logits, batch.class_indices))
        return losses + self.penalty * gradients.square()


def project_conflicting_gradients(gradients: Tensor, generator: torch.Generator) -> Tensor:
    """Remove from each row of `gradients` its negative projection on each other row in turn."""
    projected = gradients.clone()
    for index in torch.randperm(len(gradients), generator=generator).tolist():
        other = gradients[index]
        coefficients = (projected @ other).clamp(max=0) / other.square().sum().clamp(min=1e-20)
        coefficients[index] = 0
        projected -= coefficients[:, None] * other
    return projected


def mix_styles(feature_maps: Tensor, alpha: float, generator: torch.Generator) -> Tensor:
    """Interpolate each image's channel means and deviations with those of a random other.

    `feature_maps` has shape (n_images, n_channels, height, width).
    """
    variances, means = torch.var_mean(
        feature_maps.detach().float(), (2, 3), keepdim=True, correction=0
    )
    deviations = (variances + 1e-6).sqrt()  # a constant channel has no variance
    own_weights = draw_beta(alpha, (len(feature_maps), 1, 1, 1), generator).to(feature_maps.device)
    partners = torch.randperm(len(feature_maps), generator=generator)
    mixed_deviations = deviations[partners].lerp(deviations, own_weights)
    mixed_means = means[partners].lerp(means, own_weights)
    normalised = (feature_maps - means) / deviations
    return (normalised * mixed_deviations + mixed_means).to(feature_maps.dtype)


def compute_scale_gradients(logits: Tensor, class_indices: Tensor) -> Tensor:
    """Return each sample's derivative of cross_entropy(scale * logits) at scale = 1."""
    expected_logits = (logits.softmax(1) * logits).sum(1)
    return expected_logits - logits.gather(1, class_indices[:, None])[:, 0]
