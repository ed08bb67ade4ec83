"""scikit-learn's classifier protocol, without importing scikit-learn until it calls.

Inheriting from `BaseEstimator` would import scikit-learn and `scipy.stats` with every saved model,
which takes longer than loading the model and predicting an image.
"""

from copy import deepcopy
from functools import partialmethod
from inspect import signature
from typing import TYPE_CHECKING, Any, Self

from shiftgraph.errors import build_not_found_error

if TYPE_CHECKING:
    from sklearn.utils import Tags
    from sklearn.utils.metadata_routing import MetadataRequest

_ROUTED_METHODS = ("fit", "predict", "predict_proba", "transform", "score")


class SklearnClassifier:
    """What `clone`, pipelines, searches and metadata routing require of a classifier.

    The constructor's parameters are the settings, and are stored under their own names.
    """

    # scikit-learn's `clone` copies the attribute of this name.
    _metadata_request: "MetadataRequest"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings. `deep` includes those of nested estimators, as `outer__inner`."""
        params = {name: getattr(self, name) for name in sorted(signature(type(self)).parameters)}
        for name, value in list(params.items()) if deep else ():
            if hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change settings, by their names in `get_params`, and return this estimator."""
        valid_names = self.get_params(deep=False)
        for key, value in sorted(params.items()):  # an estimator before its own settings
            name, _, nested_key = key.partition("__")
            if name not in valid_names:
                raise build_not_found_error("setting", name, valid_names)
            if nested_key:
                getattr(self, name).set_params(**{nested_key: value})
            else:
                setattr(self, name, value)
        return self

    def get_metadata_routing(self) -> "MetadataRequest":
        """Return the arguments, such as `domain`, that a meta-estimator may route to a method."""
        from sklearn.utils.metadata_routing import MetadataRequest

        if "_metadata_request" in vars(self):
            return deepcopy(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method_name in _ROUTED_METHODS:
            for parameter in signature(getattr(self, method_name)).parameters.keys() - {"X", "y"}:
                getattr(request, method_name).add_request(param=parameter, alias=None)
        return request

    def _set_request(self, method_name: str, /, **aliases: bool | str | None) -> Self:
        request = self.get_metadata_routing()
        for parameter, alias in aliases.items():
            getattr(request, method_name).add_request(param=parameter, alias=alias)
        self._metadata_request = request
        return self

    set_fit_request = partialmethod(_set_request, "fit")
    set_predict_request = partialmethod(_set_request, "predict")
    set_predict_proba_request = partialmethod(_set_request, "predict_proba")
    set_transform_request = partialmethod(_set_request, "transform")
    set_score_request = partialmethod(_set_request, "score")

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import ClassifierTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            transformer_tags=TransformerTags(),
            classifier_tags=ClassifierTags(),
        )

    def __repr__(self) -> str:
        """Show the settings that differ from their defaults."""
        parameters = signature(type(self)).parameters
        settings = [
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(parameters[name].default)
        ]
        return f"{type(self).__name__}({', '.join(settings)})"
