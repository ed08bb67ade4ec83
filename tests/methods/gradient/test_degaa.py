"""DEGAA: each equation against a loop over its terms, and the stages together."""

import math

import numpy as np
import pytest
import torch
from helpers import SyntheticDomains, make_fast_method
from torch.nn.functional import normalize
from torch.testing import assert_close

import shiftgraph as sg
from shiftgraph.methods.gradient.degaa.attention import AttentionGraph
from shiftgraph.methods.gradient.degaa.domain_embedding import (
    QUERY_SIZE,
    SUPPORT_SIZE,
    compute_episode_loss,
)
from shiftgraph.methods.gradient.degaa.pseudo_labels import (
    compute_neighbour_votes,
    split_by_two_means,
)
from shiftgraph.utils.rng import create_generator

DOMAINS = SyntheticDomains(shift=0.4)
TARGETS = DOMAINS.draw(c="ABCDEF", d="ABCDEF")
SOURCES = DOMAINS.draw(a="ABC", b="BCD")
TRAIN = SOURCES + TARGETS.without_labels()
TARGET_LABELS = np.where(np.isin(TARGETS.y, ["E", "F"]), "unknown", TARGETS.y)
IS_TARGET = torch.tensor([False, False, True, True, True])
ABLATIONS = [
    {"domain_embedding": "none"},
    {"domain_embedding": "multiply"},
    {"aggregation": "affinity"},
    {"layers": 0},
    {"lof": "sources"},
    {"lof": "targets"},
    {"outlier_vote": 0},
]


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def apply_reference_layer(layer, node, senders, scale_scores):
    """Eq. 2 to 7 for one node and the nodes that it has edges to."""
    head_width, messages = len(node) // layer.head_count, []
    for head in range(layer.head_count):
        columns = slice(head * head_width, (head + 1) * head_width)
        if layer.uses_attention:
            scale = head_width**-0.5 if scale_scores else 1
            query = layer.query(node)[columns]
            weights = [math.exp(query @ layer.key(sender)[columns] * scale) for sender in senders]
        else:
            weights = [float(layer.affinity((node - sender).abs()).sigmoid()) for sender in senders]
        values = layer.value(senders)[:, columns]
        messages.append(torch.tensor(weights) @ values / sum(weights))
    return node + layer.mlp(torch.cat([node, layer.output_projection(torch.cat(messages))]))


@pytest.mark.parametrize(
    ("aggregation", "scale_scores"), [("attention", True), ("attention", False), ("affinity", True)]
)
@torch.no_grad()
def test_attention_graph_alternates_self_and_cross_edges(aggregation, scale_scores):
    graph = AttentionGraph(8, 2, 3, aggregation, scale_scores)
    initial_nodes, initial_query = torch.randn(5, 8), torch.randn(8)
    nodes, query = initial_nodes, initial_query
    for layer, uses_self_edges in zip(graph.layers, [True, False, True], strict=True):
        # The query is a target.
        query = apply_reference_layer(
            layer, query, nodes[uses_self_edges == IS_TARGET], scale_scores
        )
        senders = [nodes[(is_target == IS_TARGET) == uses_self_edges] for is_target in IS_TARGET]
        nodes = torch.stack(
            [
                apply_reference_layer(layer, node, node_senders, scale_scores)
                for node, node_senders in zip(nodes, senders, strict=True)
            ]
        )
    assert_close(graph(initial_nodes, IS_TARGET), nodes)
    refined = graph.refine_queries(
        initial_query[None], torch.tensor([True]), initial_nodes, IS_TARGET
    )
    assert_close(refined[0], query)


def test_attention_graph_output_depends_on_every_node():
    nodes = torch.randn(5, 8, requires_grad=True)
    AttentionGraph(8, 2, 2, "attention", True)(nodes, IS_TARGET)[0].sum().backward()
    assert (nodes.grad.abs().sum(1) > 0).all()


def test_episode_loss_is_the_prototypical_network_loss():
    embeddings = 0.3 * torch.randn(3, SUPPORT_SIZE + QUERY_SIZE, 4)
    prototypes = [samples[:SUPPORT_SIZE].mean(0) for samples in embeddings]
    losses = []
    for domain_index, samples in enumerate(embeddings):
        for query in samples[SUPPORT_SIZE:]:
            kernels = [math.exp(-((query - prototype) ** 2).sum()) for prototype in prototypes]
            losses.append(-math.log(kernels[domain_index] / sum(kernels)))
    assert float(compute_episode_loss(embeddings)) == pytest.approx(np.mean(losses), rel=1e-5)


def test_domain_embedding_is_the_domain_mean_or_else_the_samples_own():
    embedding = make_fast_method("degaa").fit(*TRAIN).module_.domain_embedding
    features = torch.from_numpy(TRAIN.x[TRAIN.domain == "c"])
    given, missing = embedding(features[:2], torch.tensor([2, -1]))
    expected_mean = sum(embedding.embed_samples(row) for row in features) / len(features)  # Eq. 1
    assert_close(given, expected_mean, atol=1e-5, rtol=0)
    assert_close(missing, embedding.embed_samples(features[1]))


@pytest.mark.parametrize(("classifiers", "smoothing"), [("shared", 0.1), ("separate", 0)])
@torch.no_grad()
def test_adaptation_loss_matches_eq_8(classifiers, smoothing, make_sampler):
    method = make_fast_method(
        "degaa",
        episodes=0,
        warm_up=0,
        target_weight=0.4,
        classifiers=classifiers,
        label_smoothing=smoothing,
        start="random",
    )
    sampler = make_sampler(TRAIN)
    module = method._create_initialised_module(sampler)
    method._compute_losses(module, sampler, 0)  # assigns the pseudo-labels
    sampler.generator.manual_seed(0)
    loss = method._compute_losses(module, sampler, 1)

    sampler.generator.manual_seed(0)
    pools = sampler.source_pools, sampler.target_pools
    indices = torch.cat([sampler.sample_across_pools(pool, 8) for pool in pools])
    samples = sampler.dataset[indices]
    projected = module.project_features(samples.features, samples.domain_indices)
    refined = module.graph(projected, samples.is_unlabelled)
    all_heads = refined @ module.head.weight.T + module.head.bias
    log_probabilities = torch.cat([all_heads[:8, :5], all_heads[8:, -5:]]).log_softmax(1)
    of_label = log_probabilities[range(16), module.history.class_indices[-1][indices]]
    losses = -(1 - smoothing) * of_label - smoothing * log_probabilities.mean(1)
    assert_close(loss, losses[:8].mean() + 0.4 * losses[8:].mean())


def test_split_by_two_means_minimises_the_within_cluster_variance():
    values = torch.randn(30, dtype=torch.float64).exp()

    def compute_inertia(threshold):
        clusters = values[values > threshold], values[values <= threshold]
        return sum(cluster.var(correction=0) * len(cluster) for cluster in clusters)

    best_threshold = min(values.sort().values[:-1], key=compute_inertia)
    assert torch.equal(split_by_two_means(values), values > best_threshold)


def test_neighbour_votes_average_two_hops_within_each_domain():
    features, is_flagged = normalize(torch.randn(21, 4)), torch.rand(21) < 0.5
    domain_indices = torch.tensor([0] * 12 + [1] * 8 + [2])

    def find_neighbours(i):
        others = [j for j in range(21) if j != i and domain_indices[j] == domain_indices[i]]
        return sorted(others, key=lambda j: -features[i] @ features[j])[:3]

    expected = [
        np.mean([is_flagged[k] for j in find_neighbours(i) for k in find_neighbours(j)])
        for i in range(20)
    ]
    votes = compute_neighbour_votes(features, is_flagged, domain_indices, 3, create_generator())
    assert votes.tolist() == pytest.approx([*expected, float(is_flagged[20])])


def test_defaults_find_unknown_classes_that_lof_on_the_targets_misses():
    default = sg.DEGAA().fit(*TRAIN)
    assert (default.predict(TARGETS.x, TARGETS.domain) == TARGET_LABELS).mean() > 0.95
    assert default.pseudo_labels_.shape == (4, len(TARGET_LABELS))
    printed = make_fast_method("degaa", width=16, lof="targets", outlier_vote=0).fit(*TRAIN)
    assert (printed.pseudo_labels_[0][TARGET_LABELS == "unknown"] == "unknown").mean() < 0.3


def test_defaults_predict_few_unknowns_on_a_closed_set():
    targets = TARGETS[TARGET_LABELS != "unknown"]
    train = SOURCES + targets.without_labels()
    predictions = sg.DEGAA().fit(*train).predict(targets.x, targets.domain)
    assert (predictions == "unknown").mean() <= 0.1
    without_vote = sg.DEGAA(outlier_vote=0, steps=1).fit(*train)
    assert (without_vote.pseudo_labels_ == "unknown").mean() > 0.1


@pytest.mark.parametrize("settings", ABLATIONS, ids=str)
def test_ablation_changes_the_model(settings):
    default = make_fast_method("degaa").fit(*TRAIN)
    ablated = make_fast_method("degaa", **settings).fit(*TRAIN)
    assert not np.array_equal(ablated.unknown_score(TARGETS.x), default.unknown_score(TARGETS.x))


def test_fit_requires_unlabelled_samples():
    with pytest.raises(sg.ShiftgraphError, match="needs unlabelled images"):
        sg.DEGAA().fit(*SOURCES)
