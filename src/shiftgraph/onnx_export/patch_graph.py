"""A patch detector as ONNX nodes, equal to `compute_tokens` and `PatchDetector.inspect`.

A graph has one input size, so it resamples its square input to the detector's modal grid.
"""

from collections import Counter

import numpy as np

from shiftgraph.encoding.dinov2 import (
    PATCH_SIZE,
    compute_interpolation_matrix,
    compute_position_inputs,
)
from shiftgraph.encoding.dinov2_graph import build_token_graph
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.onnx_export.graph_builder import GraphBuilder
from shiftgraph.patches.detector import NO_BANK, PatchDetector
from shiftgraph.utils.progress import logger

_PADDING_NORM = 1e12  # half the squared norm of a missing image's patches, which are never nearest
_INPUT_OVERSAMPLING = 1.5  # of the grid's longer side, so that resampling twice blurs little


def choose_grid_shape(detector: PatchDetector) -> tuple[int, ...]:
    """Return the most frequent grid of the detector's images, and warn if they have others."""
    counts = Counter(detector.coresets[key].grid_shape for key in detector.keys.tolist())
    if len(counts) > 1:
        logger.warning(
            "The training images differ in aspect ratio, and the ONNX file assumes the commonest. "
            "For images of another shape, its search for small defects differs from `predict`."
        )
    return counts.most_common(1)[0][0]


def compute_input_size(grid_shape: tuple[int, ...]) -> int:
    return round(_INPUT_OVERSAMPLING * max(grid_shape)) * PATCH_SIZE


def add_resize(graph: GraphBuilder, pixels: str, input_size: int, height: int, width: int) -> str:
    """Append antialiased bicubic resampling of square uint8 images, (batch, size, size, 3)."""
    images = graph.add_node("Transpose", graph.add_cast(pixels, np.float32), perm=[0, 3, 1, 2])
    column_weights = compute_interpolation_matrix(input_size, width).T
    images = _add_rounding(graph, graph.add_node("MatMul", images, column_weights))
    images = graph.add_node("MatMul", compute_interpolation_matrix(input_size, height), images)
    images = graph.add_node("Transpose", _add_rounding(graph, images), perm=[0, 2, 3, 1])
    return graph.add_cast(images, np.uint8)


def add_tokens(
    graph: GraphBuilder,
    pixels: str,
    encoder: Encoder,
    block_count: int,
    grid_shape: tuple[int, ...],
) -> str:
    """Append the tokens of `pixels`, which fit `grid_shape`: (batch, n_patches, n_features)."""
    # Both views go through the network as one batch, so that its weights are stored once.
    views = graph.add_node("Concat", pixels, _add_reversal(graph, pixels, [1, 2]), axis=0)
    positions = compute_position_inputs(encoder.config.image_size, grid_shape)
    inputs = {"pixels": views} | {name: graph.add_constant(m) for name, m in positions.items()}
    network = build_token_graph(encoder.config, encoder.weights.arrays, "portable", block_count)
    [tokens] = graph.add_model(network, inputs)
    upright, rotated = graph.add_multi_output_node("Split", 2, tokens, axis=0)
    tokens = graph.add_node("Mean", upright, _add_reversal(graph, rotated, [1]))
    return graph.add_node("Sub", tokens, graph.add_node("ReduceMean", tokens, axes=[1]))


def add_inspection(
    graph: GraphBuilder,
    tokens: str,
    domain_indices: str,
    detector: PatchDetector,
    domain_count: int,
) -> tuple[str, str]:
    """Append each image's scores, shape (batch, 2), and class mask, shape (batch, n_classes)."""
    add_node, signatures = graph.add_node, detector.signatures
    distances = _add_distances(graph, tokens, domain_indices, detector, domain_count)
    max_distances = add_node("ReduceMax", distances, axes=[1])
    if not len(signatures.patches):
        no_classes = np.zeros((1, signatures.class_masks.shape[1]), np.float32)
        return add_node("Tile", max_distances, [1, 2]), add_node("Mul", max_distances, no_classes)

    responses = add_node("Add", add_node("MatMul", tokens, signatures.weights.T), signatures.biases)
    scores = add_node("Add", distances, add_node("ReduceMax", responses, axes=[2], keepdims=0))
    peaks = add_node("ArgMax", scores, axis=1)
    peak_tokens = add_node("GatherND", tokens, peaks, batch_dims=1)
    differences = add_node("Sub", add_node("Unsqueeze", peak_tokens, [1]), signatures.patches)
    signature_distances = add_node("ReduceL2", differences, axes=[2], keepdims=0)
    nearest = add_node("ArgMin", signature_distances, axis=1, keepdims=0)
    is_match = add_node(
        "Less",
        add_node("ReduceMin", signature_distances, axes=[1]),
        add_node("GatherElements", distances, peaks, axis=1),
    )
    nearest_masks = add_node("Gather", signatures.class_masks, nearest, axis=0)
    class_masks = add_node("Mul", nearest_masks, graph.add_cast(is_match, np.float32))
    max_scores = add_node("ReduceMax", scores, axes=[1])
    return add_node("Concat", max_distances, max_scores, axis=1), class_masks


def _add_distances(
    graph: GraphBuilder,
    tokens: str,
    domain_indices: str,
    detector: PatchDetector,
    domain_count: int,
) -> str:
    """Append each token's distance to its domain's bank, shape (batch, n_patches)."""
    add_node, settings = graph.add_node, detector.settings
    bank_domains = detector.bank_domains[detector.bank_domains != NO_BANK]
    domains_with_bank, bank_sizes = np.unique(bank_domains, return_counts=True)
    image_count, feature_count = int(bank_sizes.max()), detector.signatures.patches.shape[1]
    shape = (len(bank_sizes), settings.patches_per_image, image_count)
    banks = np.zeros((*shape, feature_count), np.float16)
    half_norms = np.full(shape, _PADDING_NORM, np.float32)
    for bank_index, domain_index in enumerate(domains_with_bank.tolist()):
        bank = detector.get_bank(domain_index)
        size = bank.image_count
        banks[bank_index, :, :size] = bank.patches.reshape(-1, size, feature_count)
        half_norms[bank_index, :, :size] = bank.half_squared_norms.reshape(-1, size)

    bank_by_domain = np.zeros(domain_count, np.int64)  # the score is unused where there is no bank
    bank_by_domain[domains_with_bank] = np.arange(len(banks))
    bank_indices = add_node("Gather", bank_by_domain, domain_indices)
    columns = banks.reshape(len(banks), -1, feature_count).swapaxes(1, 2)
    patches = add_node(
        "Gather", graph.add_cast(graph.add_constant(columns), np.float32), bank_indices
    )
    offsets = add_node("Gather", half_norms.reshape(len(banks), 1, -1), bank_indices)
    similarities = add_node("Sub", add_node("MatMul", tokens, patches), offsets)
    by_image = add_node("Reshape", similarities, [0, 0, -1, image_count])
    best = add_node("ReduceMax", by_image, axes=[2], keepdims=0)
    nearest, _ = graph.add_multi_output_node("TopK", 2, best, [settings.neighbour_count], axis=2)
    squared_norms = add_node("ReduceSumSquare", tokens, axes=[2])
    squared = add_node("Sub", squared_norms, add_node("Add", nearest, nearest))
    return add_node("ReduceMean", add_node("Sqrt", add_node("Relu", squared)), axes=[2], keepdims=0)


def _add_rounding(graph: GraphBuilder, images: str) -> str:
    limits = (np.array(limit, np.float32) for limit in (0, 255))
    return graph.add_node("Clip", graph.add_node("Round", images), *limits)


def _add_reversal(graph: GraphBuilder, tensor: str, axes: list[int]) -> str:
    minus_ones = [-1] * len(axes)
    return graph.add_node("Slice", tensor, minus_ones, [-(2**31)] * len(axes), axes, minus_ones)
