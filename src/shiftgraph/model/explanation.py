"""The implementation of `Model.explain`: a heat map and similar labelled samples for each image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy

from shiftgraph.data.dataframes import to_object_series
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.loading import load_samples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.data.sources import Data
from shiftgraph.imaging.loading import ImageSource, compute_digest, get_image_sources, load_pixels
from shiftgraph.methods.base import Method
from shiftgraph.methods.predictions import Predictions
from shiftgraph.methods.training_state import TrainingState
from shiftgraph.methods.training_state.hashing import hash_names
from shiftgraph.model.inference import InferenceModel
from shiftgraph.patches.attribution import attribute_by_occlusion, attribute_to_patches
from shiftgraph.utils.array_math import normalise_l2
from shiftgraph.utils.progress import track_progress

NEIGHBOUR_COUNT = 5

# A file's hash in the training state -> its path. See `index_example_paths`.
ExamplePaths = Mapping[int, str]

_SMOOTHING_CELLS = 0.7  # the standard deviation of the Gaussian filter on an attribution
_SCORE_LIMITS = (1e-300, 1 - 1e-16)  # keeps the logit of an `unknown_score` finite


@dataclass(frozen=True, eq=False)
class Explanation:
    """Why the model gave one image its label.

    Attributes:
        heatmap: float32 of shape (n_rows, n_columns). Its cells divide the whole upright image
            evenly, and need not be square. Larger means more evidence, and 1 is the decision
            threshold. None if the sample has no readable image.
        heatmap_kind: "anomaly" if it shows what is unusual, or "class" if it shows the evidence
            for `closest`.
        neighbours: The most similar labelled samples, most similar first: `label`, `domain`,
            `similarity` (a cosine) and `path`, which is None unless found among the examples.
        path, domain, label, closest, confidence, unknown_score, error: As in `predict`.
    """

    heatmap: np.ndarray | None
    heatmap_kind: Literal["anomaly", "class"]
    neighbours: pd.DataFrame
    path: str | None
    domain: str | None
    label: str | None
    closest: str | None
    confidence: float
    unknown_score: float
    error: str | None


def index_example_paths(
    state: TrainingState, paths: np.ndarray, digests: np.ndarray | None = None
) -> ExamplePaths:
    """Return `paths` by the hashes under which `state` knows their files.

    Args:
        state: A model's training state.
        paths: Image files, or None.
        digests: Their SHA-256, where already known. The other files are read.
    """
    known_digests = [None] * len(paths) if digests is None else digests
    path_by_digest = {
        digest or compute_digest(path): path
        for path, digest in zip(paths, known_digests, strict=True)
        if path is not None
    }
    path_by_digest.pop(None, None)
    hashes = hash_names(state.index.salt, "file", path_by_digest)
    return dict(zip(hashes.tolist(), path_by_digest.values(), strict=True))


def load_example_paths(state: TrainingState, examples: Data | None) -> ExamplePaths:
    """Return `index_example_paths` for the files of `examples`, or nothing if it is None."""
    if examples is None:
        return {}
    table = load_samples(examples, purpose="predict")
    return index_example_paths(state, table["path"].to_numpy(), table["digest"].to_numpy())


def explain_samples(
    model: InferenceModel,
    samples: EmbeddedSamples,
    domain: str | None,
    example_paths: ExamplePaths,
) -> list[Explanation]:
    """Return an explanation for each sample. `Model.explain_samples` has the arguments."""
    predictions = model.predict_samples(samples, domain, False)
    neighbour_search = _NeighbourSearch(model.method, example_paths)
    images = get_image_sources(vars(samples))
    anomaly_maps = {}
    if model.patch_inspector is not None and model.encoder is not None:
        anomaly_maps = model.patch_inspector.compute_heatmaps(
            model.encoder, samples, predictions.domain
        )
    explanations = []
    for index in track_progress(range(len(samples)), len(samples), "Explaining", "images"):
        prediction: Any = predictions[index]  # its attributes are scalars
        embedding = samples.x[index]
        is_readable = prediction.error is None
        shows_anomaly = prediction.label == UNKNOWN or len(model.method.classes_) == 1
        heatmap = anomaly_maps.get(index)
        shows_anomaly |= heatmap is not None
        if heatmap is None and is_readable and images[index] is not None:
            heatmap = _attribute_prediction(model, images[index], prediction, shows_anomaly)
        explanations.append(
            Explanation(
                heatmap=heatmap,
                heatmap_kind="anomaly" if shows_anomaly else "class",
                neighbours=neighbour_search.find_neighbours(
                    embedding if is_readable else None, prediction.domain
                ),
                path=samples.path[index],
                domain=prediction.domain,
                label=prediction.label,
                closest=prediction.closest,
                confidence=float(prediction.confidence),
                unknown_score=float(prediction.unknown_score),
                error=prediction.error,
            )
        )
    return explanations


def _attribute_prediction(
    model: InferenceModel, image: ImageSource, prediction: Predictions, shows_anomaly: bool
) -> np.ndarray | None:
    """Return a heat map whose peak is twice the probability that it explains, so 1 at 0.5."""
    method, encoder = model.method, model.encoder
    if encoder is None:
        return None
    pixels = load_pixels(image, encoder.config.image_size)
    if isinstance(pixels, str):
        return None
    is_closest = method.classes_ == prediction.closest
    if not is_closest.any():  # a detector found nothing, so the method did not decide
        return np.zeros((1, 1), np.float32)

    def compute_log_odds(embeddings: np.ndarray) -> np.ndarray:
        domain_indices = method.encode_domains(prediction.domain, len(embeddings))
        output, _ = method.predictor_.forward(embeddings.astype(np.float64), domain_indices)
        if shows_anomaly:
            return scipy.special.logit(output.unknown_score.clip(*_SCORE_LIMITS))
        other_logits = scipy.special.logsumexp(output.logits[:, ~is_closest], axis=1)
        return output.logits[:, is_closest].sum(axis=1) - other_logits

    state = method.training_state_
    records = state.index[state.index.is_stored & state.index.has_class]
    is_in_class = is_closest[records.label_indices]
    has_exemplars = len(records) > 0 if shows_anomaly else 0 < is_in_class.sum() < len(records)
    if encoder.config.is_dinov2 and has_exemplars:
        exemplars = state.embeddings[records.embedding_indices]
        attribution = attribute_to_patches(
            encoder, pixels, exemplars, None if shows_anomaly else is_in_class
        )
    else:
        attribution = attribute_by_occlusion(encoder, pixels, compute_log_odds)
    evidence = scipy.ndimage.gaussian_filter(attribution, _SMOOTHING_CELLS)
    evidence = (evidence - np.median(evidence)).clip(0)
    probability = prediction.unknown_score if shows_anomaly else prediction.confidence
    return (2 * probability * evidence / (evidence.max() or 1)).astype(np.float32)


class _NeighbourSearch:
    """Finds labelled exemplars by cosine similarity in the method's own feature space."""

    def __init__(self, method: Method, example_paths: ExamplePaths) -> None:
        state = method.training_state_
        self._method, self._example_paths = method, example_paths
        self._records = records = state.index[state.index.is_stored & state.index.is_labelled]
        if len(records):
            embeddings = state.embeddings[records.embedding_indices]
            self._features = normalise_l2(method.transform(embeddings, records.get_domain_names()))

    def find_neighbours(self, embedding: np.ndarray | None, domain: str | None) -> pd.DataFrame:
        similarities = np.empty(0)
        if embedding is not None and len(self._records):
            query = normalise_l2(self._method.transform(embedding[None], domain))[0]
            similarities = self._features @ query
        nearest = np.argsort(-similarities, kind="stable")[:NEIGHBOUR_COUNT]
        records = self._records[nearest]
        return pd.DataFrame(
            {
                "label": to_object_series(records.get_label_names()),
                "domain": to_object_series(records.get_domain_names()),
                "similarity": similarities[nearest].clip(-1, 1),
                "path": to_object_series(
                    map(self._example_paths.get, records.file_hashes.tolist())
                ),
            }
        )
