"""`Network`: the arrays of a fitted method, and the formula that scores samples with them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from shiftgraph.utils.array_math import compute_softmax

_SAVED_KEY = "saved_key"
_COMPONENT_CLASS = "component_class"


class NetworkOutput(NamedTuple):
    """A network's scores for a batch of samples.

    Attributes:
        logits: Shape (n_samples, n_classes). Their softmax gives the class probabilities.
        unknown_score: From 0 to 1, shape (n_samples,). Higher means less like any known class.
        features: The samples in the method's own space, shape (n_samples, any).
        logit_adjustment: Added to `logits` only to choose the top class, if given.
    """

    logits: np.ndarray
    unknown_score: np.ndarray
    features: np.ndarray
    logit_adjustment: np.ndarray | None = None

    @property
    def decision_scores(self) -> np.ndarray:
        """The scores whose argmax is the top class, shape (n_samples, n_classes)."""
        return self.logits if self.logit_adjustment is None else self.logits + self.logit_adjustment

    @classmethod
    def from_logits(cls, logits: np.ndarray, features: np.ndarray) -> Self:
        """Build the output of a closed-set classifier, which scores novelty as 1 - max softmax."""
        return cls(logits, 1 - compute_softmax(logits).max(axis=1), features)


def saved_array(key: str) -> Any:
    """Declare a dataclass field that holds an array, which model files store under `key`."""
    return field(metadata={_SAVED_KEY: key})


def saved_component(component_class: type["SavedArrays"]) -> Any:
    """Declare a field that holds another `SavedArrays`, whose arrays are stored with no prefix."""
    return field(metadata={_COMPONENT_CLASS: component_class})


@dataclass(frozen=True, eq=False)
class SavedArrays:
    """Base of the frozen dataclasses whose `saved_array` fields are stored in a model file."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], **other_fields: Any) -> Self:
        """Build an instance from the result of `to_arrays`. A missing key raises `KeyError`."""
        values = {name: arrays[key] for name, key in cls._get_metadata(_SAVED_KEY).items()}
        for name, component_class in cls._get_metadata(_COMPONENT_CLASS).items():
            values[name] = component_class.from_arrays(arrays)
        return cls(**values, **other_fields)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays under their saved keys."""
        arrays = {key: getattr(self, name) for name, key in self._get_metadata(_SAVED_KEY).items()}
        for name in self._get_metadata(_COMPONENT_CLASS):
            arrays |= getattr(self, name).to_arrays()
        return arrays

    def map_arrays(self, function: Callable[[np.ndarray], Any]) -> Self:
        """Return a copy in which `function` has been applied to each saved array."""
        values = {name: function(getattr(self, name)) for name in self._get_metadata(_SAVED_KEY)}
        for name in self._get_metadata(_COMPONENT_CLASS):
            values[name] = getattr(self, name).map_arrays(function)
        return replace(self, **values)

    @classmethod
    def _get_metadata(cls, key: str) -> dict[str, Any]:
        """Return the metadata value under `key` of each field that has one, by field name."""
        return {item.name: item.metadata[key] for item in fields(cls) if key in item.metadata}


class Network(SavedArrays):
    """A fitted method's arrays and inference formula.

    A subclass is a frozen dataclass whose arrays are `saved_array` fields. `predict` calls
    `forward` with float64 NumPy arrays. ONNX export calls the same code with symbolic arrays,
    which record each NumPy operation as a graph node.
    """

    def forward(
        self, features: np.ndarray, domain_indices: np.ndarray, domain_is_given: np.ndarray
    ) -> NetworkOutput:
        """Score each sample independently of the others in the batch.

        Args:
            features: Shape (n_samples, feature_count).
            domain_indices: Indices into the method's `domains_`, shape (n_samples,).
            domain_is_given: False where the domain was inferred from the sample.
        """
        raise NotImplementedError
