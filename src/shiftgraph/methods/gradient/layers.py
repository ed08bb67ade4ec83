"""The layers that the gradient methods share, and their data-dependent initialisation."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

# With this many samples per feature, the sample covariance and an isotropic one weigh equally.
_WHITENING_SAMPLES_PER_FEATURE = 5
_MAX_WHITENING_SAMPLES = 8192
_EPSILON = 1e-12  # keeps divisions finite when all samples are equal
_DEFAULT_LOGIT_SCALE = 16.0


class ModuleOutput(NamedTuple):
    """The tensor form of `NetworkOutput`, which documents the fields."""

    logits: Tensor
    unknown_score: Tensor
    features: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor, features: Tensor) -> Self:
        """Build the output of a closed-set classifier, which scores novelty as 1 - max softmax."""
        return cls(logits, 1 - logits.softmax(1).amax(1), features)


class ResizableBuffers(nn.Module):
    """Named buffers whose shapes depend on the data. Loading a state dict resizes them."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        for name, buffer in list(self.named_buffers()):
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args)


class Neck(nn.Module):
    """A linear layer after the encoder, which gives frozen embeddings trainable parameters.

    Args:
        feature_count: The size of the embeddings.
        width: The output size. None makes the neck the identity.
        whiten: Precede the layer with a fixed projection on whitened principal components.
    """

    mean: Tensor
    components: Tensor

    def __init__(self, feature_count: int, width: int | None, whiten: bool) -> None:
        super().__init__()
        self.width = width or feature_count
        self.whiten = whiten and width is not None
        input_size = self.width if self.whiten else feature_count
        self.linear = nn.Identity() if width is None else nn.Linear(input_size, width)
        if self.whiten:
            self.register_buffer("mean", torch.zeros(feature_count))
            self.register_buffer("components", torch.zeros(feature_count, self.width))

    def initialise_from_data(self, features: Tensor) -> None:
        """Fit a shrinkage whitening whose outputs have unit mean square, and pass it through."""
        if not (self.whiten and isinstance(self.linear, nn.Linear)):
            return
        sample_count, feature_count = features.shape
        self.mean.copy_(features.mean(0))
        centred = features[:: sample_count // _MAX_WHITENING_SAMPLES + 1] - self.mean
        variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
        variances = variances[-self.width :].clamp(min=0)
        axes = axes[:, -self.width :]
        shrinkage = _WHITENING_SAMPLES_PER_FEATURE * feature_count / sample_count
        deviations = (variances + shrinkage * variances.mean() + _EPSILON).sqrt()
        self.components[:, : len(variances)] = axes / deviations
        self.components /= (centred @ self.components).square().mean().sqrt() + _EPSILON
        nn.init.eye_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear((features - self.mean) @ self.components if self.whiten else features)


class LinearHeads(nn.Linear):
    """`head_count` linear classifiers, of which each sample uses one."""

    def __init__(self, width: int, class_count: int, head_count: int = 1) -> None:
        super().__init__(width, head_count * class_count)
        self.head_count = head_count

    def initialise_from_data(
        self, features: Tensor, class_indices: Tensor, logit_scale: float = _DEFAULT_LOGIT_SCALE
    ) -> None:
        """Make every head a nearest-mean classifier.

        A random head needs so many steps that it learns to recognise classes by their domain.
        """
        weight, bias = fit_nearest_mean(features, class_indices, logit_scale)
        self.weight.unflatten(0, (self.head_count, -1))[:, : len(weight)] = weight
        self.bias.unflatten(0, (self.head_count, -1))[:, : len(bias)] = bias

    def forward(self, features: Tensor, head_indices: Tensor | None = None) -> Tensor:
        """Return the logits of each sample's head, or of the first if `head_indices` is None."""
        logits = super().forward(features).unflatten(-1, (self.head_count, -1))
        if head_indices is None or self.head_count == 1:
            return logits[..., 0, :]
        gather_indices = head_indices.long()[:, None, None].expand(-1, 1, logits.shape[2])
        return logits.gather(1, gather_indices)[:, 0]


def compute_means_by_key(features: Tensor, keys: Tensor) -> Tensor:
    """Return the mean of `features` for each distinct key, in ascending order of the keys."""
    _, key_indices, counts = keys.unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(counts), features.shape[1], dtype=torch.float64)
    sums.index_add_(0, key_indices, features.double())
    return (sums / counts[:, None]).to(features.dtype)


def fit_nearest_mean(
    features: Tensor, class_indices: Tensor, logit_scale: float = _DEFAULT_LOGIT_SCALE
) -> tuple[Tensor, Tensor]:
    """Return the weights and biases of a cosine nearest-mean classifier of the classes present.

    The logit of a sample of average norm is `logit_scale` times its cosine to the class mean,
    both measured from the mean of the class means.
    """
    class_means = compute_means_by_key(features, class_indices)
    centre = class_means.mean(0)
    mean_norm = (features - centre).norm(dim=1).mean() + _EPSILON
    weight = logit_scale * normalize(class_means - centre) / mean_norm
    return weight, -weight @ centre
