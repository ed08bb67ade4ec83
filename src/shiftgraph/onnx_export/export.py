"""Joins a model's encoder, network and decision rule into one graph, and validates it."""

import json
import os
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from onnx import ModelProto, helper
from PIL import Image

from shiftgraph.encoding.dinov2 import PATCH_SIZE
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.onnx_runtime import create_session
from shiftgraph.encoding.probes import create_probe_images
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.decoding import resize_bicubic
from shiftgraph.methods.decision_rule import Decision
from shiftgraph.methods.network import NetworkOutput
from shiftgraph.model.model import Model
from shiftgraph.onnx_export import patch_graph
from shiftgraph.onnx_export.graph_builder import GraphBuilder
from shiftgraph.onnx_export.tracing import SymbolicArray
from shiftgraph.patches.tokens import compute_tokens
from shiftgraph.utils.array_math import normalise_l2
from shiftgraph.utils.atomic_write import validate_output_file, write_atomically

# On a probability or a score. The temperature amplifies float32 rounding error.
_TOLERANCE = 5e-3
_RESAMPLED_TOLERANCE = 0.05  # The graph rounds a few resampled pixels differently from Pillow.
_MAX_WEIGHT_BYTES = 2 * 10**9  # An ONNX file holds at most 2 GiB, including its graph.
# The graph is in float32, but the encoder itself may run in int8 or bfloat16.
_MIN_EMBEDDING_COSINE = 0.98
_PROBE_IMAGE_COUNT = 8


def export_onnx(model: Model, file: str | os.PathLike[str]) -> None:
    """Write `model` as an ONNX file, after checking in ONNX Runtime that it agrees with `predict`.

    Args:
        model: A model with an encoder. Its policy, if any, is part of the graph.
        file: The path to write.

    Raises:
        ShiftgraphError: The model has no encoder, is too large, or fails the check.
    """
    validate_output_file(file)
    encoder = model.encoder
    if encoder is None:
        raise ShiftgraphError("This model has no encoder to export. Fit it on images.")
    arrays = (*encoder.weights.arrays.values(), *model.method.predictor_.to_arrays().values())
    inspector = model.patch_inspector
    if inspector is not None and inspector.anomaly_rule.has_bank.any():
        arrays += tuple(inspector.detector.to_arrays().values())
        grid_shape = patch_graph.choose_grid_shape(inspector.detector)
        input_size = patch_graph.compute_input_size(grid_shape)
    else:
        grid_shape, input_size = None, encoder.config.image_size
    if (weight_bytes := sum(array.nbytes for array in arrays)) > _MAX_WEIGHT_BYTES:
        raise ShiftgraphError(
            f"The model's weights take {weight_bytes / 1e9:.1f} GB, and one ONNX file holds at "
            "most 2. Fit it with a smaller `encoder=`."
        )
    pixels = create_probe_images(input_size, _PROBE_IMAGE_COUNT)
    # Each domain in turn, starting with -1 for "not given".
    domain_indices = np.arange(len(pixels), dtype=np.int64) % (len(model.domains) + 1) - 1
    encoder_graph = encoder.to_onnx()
    resized = np.stack(
        [resize_bicubic(Image.fromarray(image), encoder.config.image_size) for image in pixels]
    )
    [embeddings] = create_session(encoder_graph.SerializeToString()).run(None, {"pixels": resized})
    _validate_embeddings(embeddings, encoder.encode(resized))

    probes = _Probes(pixels, domain_indices, embeddings)
    graph = _build_graph(model, encoder, encoder_graph, probes, grid_shape)
    helper.set_model_props(graph, _build_metadata(model, input_size))
    content = graph.SerializeToString()
    _validate_graph(content, model, encoder, probes, grid_shape)
    with write_atomically(file) as temporary_path:
        temporary_path.write_bytes(content)


@dataclass(frozen=True)
class _Probes:
    """Example inputs of the graph, and their embeddings in float32."""

    pixels: np.ndarray
    domain_indices: np.ndarray
    embeddings: np.ndarray


def _build_graph(
    model: Model,
    encoder: Encoder,
    encoder_graph: ModelProto,
    probes: _Probes,
    grid_shape: tuple[int, ...] | None,
) -> ModelProto:
    """Trace the inference code that `predict` runs. `grid_shape` is None without patches."""
    graph = GraphBuilder()
    graph.add_input("pixels", probes.pixels)
    graph.add_input("domain", probes.domain_indices)
    add_resize = partial(patch_graph.add_resize, graph, "pixels", probes.pixels.shape[1])
    image_size = encoder.config.image_size
    encoder_input = "pixels" if grid_shape is None else add_resize(image_size, image_size)
    [embedding_name] = graph.add_model(encoder_graph, {"pixels": encoder_input})
    features: Any = SymbolicArray.from_tensor(graph, embedding_name, probes.embeddings)
    given_domains: Any = SymbolicArray.from_tensor(graph, "domain", probes.domain_indices)

    wrap_constant = partial(SymbolicArray, graph)
    predictor = model.method.predictor_.map_arrays(wrap_constant)
    rule = model.rule.map_arrays(wrap_constant)
    output, domains = predictor.forward(features, given_domains)
    decision, unknown_score = rule.decide(output, domains), output.unknown_score
    if grid_shape is not None and (inspector := model.patch_inspector):
        detector, symbolic_domains = inspector.detector, cast(SymbolicArray, domains)
        patch_pixels = add_resize(grid_shape[0] * PATCH_SIZE, grid_shape[1] * PATCH_SIZE)
        block_count = detector.settings.block_count
        tokens = patch_graph.add_tokens(graph, patch_pixels, encoder, block_count, grid_shape)
        score_name, mask_name = patch_graph.add_inspection(
            graph, tokens, symbolic_domains.to_tensor(), detector, len(model.domains)
        )
        example_scores = np.zeros((len(probes.pixels), 2), np.float32)
        example_masks = np.zeros((len(probes.pixels), len(model.classes)), np.float32)
        image_scores: Any = SymbolicArray.from_tensor(graph, score_name, example_scores)
        class_masks: Any = SymbolicArray.from_tensor(graph, mask_name, example_masks)
        decision, unknown_score = inspector.anomaly_rule.map_arrays(wrap_constant).decide(
            rule,
            decision.probabilities,
            decision.top_class_indices,
            unknown_score,
            domains,
            image_scores,
            class_masks,
        )
    outputs: dict[str, Any] = {
        "probabilities": decision.probabilities,
        "unknown": decision.is_unknown,
        "closest": decision.top_class_indices,
        "unknown_score": unknown_score,
        "review": decision.needs_review,
    }
    for name, array in outputs.items():
        graph.add_output(name, array.to_tensor(), array.example)
    return graph.build_model()


def _build_metadata(model: Model, image_size: int) -> dict[str, str]:
    return {
        "classes": json.dumps(model.classes),
        "domains": json.dumps(model.domains),
        "image_size": str(image_size),
        "policy": " ".join(model.policy.sentences()) if model.policy else "",
        "resize": f"Resize the whole upright RGB image to {image_size} x {image_size} with "
        "antialiased bicubic filtering, as Pillow's Image.resize does. Do not crop.",
    }


def _validate_embeddings(exported: np.ndarray, expected: np.ndarray) -> None:
    """Raise `ShiftgraphError` unless the exported encoder computes the encoder's embeddings."""
    min_cosine = np.vecdot(normalise_l2(exported), normalise_l2(expected)).min()
    if not min_cosine >= _MIN_EMBEDDING_COSINE:
        raise ShiftgraphError(
            f"The ONNX graph disagrees with the encoder (cosine similarity {min_cosine:.3f}), so "
            "nothing was written. Try another `encoder=`."
        )


def _compute_expected_decision(
    model: Model,
    encoder: Encoder,
    probes: _Probes,
    grid_shape: tuple[int, ...] | None,
    output: NetworkOutput,
    domain_indices: np.ndarray,
) -> tuple[Decision, np.ndarray]:
    """Return the decision and `unknown_score` that NumPy gives the probes, in float32."""
    decision, inspector = model.rule.decide(output, domain_indices), model.patch_inspector
    if grid_shape is None or inspector is None:
        return decision, output.unknown_score
    detector, float32_encoder = inspector.detector, encoder.with_float32()
    image_scores = np.zeros((len(domain_indices), 2))
    class_masks = np.zeros(decision.probabilities.shape)
    size = grid_shape[1] * PATCH_SIZE, grid_shape[0] * PATCH_SIZE
    for index in np.flatnonzero(inspector.anomaly_rule.has_bank[domain_indices]):
        image = Image.fromarray(probes.pixels[index]).resize(size, Image.Resampling.BICUBIC)
        tokens = compute_tokens(float32_encoder, np.asarray(image), detector.settings)
        scores, class_masks[index] = detector.inspect(
            tokens.astype(np.float32), int(domain_indices[index])
        )
        image_scores[index] = scores.max(axis=(0, 1))
    return inspector.anomaly_rule.decide(
        model.rule,
        decision.probabilities,
        decision.top_class_indices,
        output.unknown_score,
        domain_indices,
        image_scores,
        class_masks,
    )


def _validate_graph(
    content: bytes,
    model: Model,
    encoder: Encoder,
    probes: _Probes,
    grid_shape: tuple[int, ...] | None,
) -> None:
    """Raise `ShiftgraphError` unless the graph agrees with NumPy, for one image and for a batch."""
    rule, pixels, domain_indices = model.rule, probes.pixels, probes.domain_indices
    output, domains = model.method.predictor_.forward(
        probes.embeddings.astype(np.float64), domain_indices
    )
    expected, expected_score = _compute_expected_decision(
        model, encoder, probes, grid_shape, output, domains
    )
    tolerance = _TOLERANCE if grid_shape is None else _RESAMPLED_TOLERANCE

    # Rounding may put these samples on either side of a threshold.
    scores = rule.compute_decision_scores(output, domains)
    is_borderline = (scores > scores.max(axis=1, keepdims=True) - tolerance).sum(axis=1) > 1
    is_borderline |= np.abs(expected_score - rule.unknown_threshold) < tolerance
    if rule.min_confidence is not None:
        is_borderline |= np.abs(expected.confidence - rule.min_confidence[domains]) < tolerance

    session = create_session(content)
    for batch in (slice(1), slice(None)):
        probabilities, is_unknown, closest, unknown_score, needs_review = session.run(
            ["probabilities", "unknown", "closest", "unknown_score", "review"],
            {"pixels": pixels[batch], "domain": domain_indices[batch]},
        )
        max_error = np.maximum(
            np.abs(probabilities - expected.probabilities[batch]).max(),
            np.abs(unknown_score - expected_score[batch]).max(),
        )
        has_same_decision = (
            (closest == expected.top_class_indices[batch])
            & (is_unknown == expected.is_unknown[batch])
            & (needs_review == expected.needs_review[batch])
        )
        if not (max_error < tolerance and (has_same_decision | is_borderline[batch]).all()):
            raise ShiftgraphError(
                f"The ONNX graph disagrees with `predict` (by {max_error:.3f} in probability), so "
                "nothing was written. Try another `encoder=`, or a newer onnxruntime."
            )
