"""The association graph, with each equation tested against a loop over its terms."""

import math

import numpy as np
import pytest
import torch
from helpers import SyntheticDomains, make_fast_method
from torch.testing import assert_close

import shiftgraph as sg
from shiftgraph.methods.gradient.association_graph.edges import compute_assignment_entropy
from shiftgraph.methods.registry import create_method

TRAIN = SyntheticDomains(feature_count=12).draw(8, a="AB", b="BC", c="D")
ABLATIONS = [
    {"steps": 0},
    {"symmetric": True},
    {"softmax": "observed"},
    {"graph_learning_rate": None},
    {"instance_task_edges": "similarity"},
    {"layers": 0},
    {"layers": 1},
    {"neighbours": 0},
    {"neighbours": 4},
    {"beta": 0},
    {"graph": "attention"},
    {"graph": "direct", "layers": 1},
    {"nodes": "task"},
    {"nodes": "class"},
    {"class_task_edges": "equal"},
    {"class_task_edges": "learnable"},
]


@pytest.fixture
def make_untrained(make_sampler):
    """Return a factory of (method, module, sampler), with layers perturbed so that none is zero."""

    @torch.no_grad()
    def make(**settings):
        method, sampler = make_fast_method("association-graph", **settings), make_sampler(TRAIN)
        module = method._create_initialised_module(sampler)
        for parameter in module.layers.parameters():
            parameter += 0.2 * torch.randn(parameter.shape, generator=sampler.generator)
        return method, module, sampler

    return make


def compute_softmax(values):
    return [math.exp(value) / sum(map(math.exp, values)) for value in values]


def compute_reference_adjacency(module, instance, own_task=None):
    """Eq. 6 for one instance. `own_task` replaces its edges to the tasks with one edge."""
    tasks, classes = module.nodes.task_nodes, module.nodes.class_nodes
    task_count = len(tasks)
    adjacency = torch.ones(task_count + len(classes) + 1, task_count + len(classes) + 1)
    blocks = (0, tasks, module.task_edges), (task_count, classes, module.class_edges)
    for offset, nodes, edges in blocks:
        for i, first in enumerate(nodes):
            for j, second in enumerate(nodes):  # Eq. 2 and 4
                score = edges.linear.weight[0] @ (first - second).abs() + edges.linear.bias[0]
                adjacency[offset + i, offset + j] = 1 / (1 + math.exp(-score))
        weights = compute_softmax([instance @ node / math.sqrt(len(instance)) for node in nodes])
        if nodes is tasks and own_task is not None:
            weights = [float(task == own_task) for task in range(task_count)]
        for i, weight in enumerate(weights):
            adjacency[-1, offset + i] = adjacency[offset + i, -1] = weight
    for c, class_node in enumerate(classes):  # Eq. 5
        scores = [-(((class_node - task_node) / 4).norm() ** 2) / 2 for task_node in tasks]
        for t, weight in enumerate(compute_softmax(scores)):
            adjacency[task_count + c, t] = adjacency[t, task_count + c] = weight
    return adjacency


def apply_reference_layer(layer, adjacency, nodes, neighbour_count):
    """Eq. 7, weighted, over each node's strongest edges."""
    updated = []
    for node, edges in zip(nodes, adjacency, strict=True):
        nearest = edges.argsort(descending=True)[:neighbour_count]
        messages = [layer.message_linear(layer.input_norm(nodes[j])).relu() for j in nearest]
        mean = edges[nearest] @ torch.stack(messages) / edges[nearest].sum()
        inputs = torch.cat([mean, layer.input_norm(node)])
        updated.append(layer.output_norm(layer.update_linear(inputs)))
    return updated


@torch.no_grad()
def test_nodes_start_as_means_and_follow_moving_averages(make_untrained):
    _, module, sampler = make_untrained()
    dataset, nodes = sampler.dataset, module.nodes
    features = module.neck(dataset.features)
    assert_close(nodes.task_nodes[1], features[dataset.domain_indices == 1].mean(0))  # Eq. 1
    assert_close(nodes.class_nodes[2], features[dataset.class_indices == 2].mean(0))  # Eq. 3
    old_tasks, old_classes = nodes.task_nodes, nodes.class_nodes
    # The first two samples are classes A and B of task a.
    nodes.update(features[:2], dataset.class_indices[:2], dataset.domain_indices[:2])
    assert_close(nodes.task_nodes[0], 0.9 * old_tasks[0] + 0.1 * features[:2].mean(0))
    assert_close(nodes.class_nodes[1], 0.9 * old_classes[1] + 0.1 * features[1])
    assert_close(nodes.class_nodes[2:], old_classes[2:])


@pytest.mark.parametrize("instance_task_edges", ["similarity", "own"])
@torch.no_grad()
def test_build_graph_matches_eq_6(instance_task_edges, make_untrained):
    _, module, sampler = make_untrained(instance_task_edges=instance_task_edges)
    instances, tasks = module.neck(sampler.dataset.features[:5]), sampler.dataset.domain_indices[:5]
    _, adjacency = module.build_graph(
        instances, tasks, module.nodes.task_nodes, module.nodes.class_nodes
    )
    expected = [
        compute_reference_adjacency(
            module, instance, task if instance_task_edges == "own" else None
        )
        for instance, task in zip(instances, tasks, strict=True)
    ]
    assert_close(adjacency.to_matrices(), torch.stack(expected))


@torch.no_grad()
def test_build_graph_uses_similarity_for_a_domain_without_a_task_node(make_untrained):
    _, module, sampler = make_untrained(instance_task_edges="own")
    instances = module.neck(sampler.dataset.features[:1])
    _, adjacency = module.build_graph(
        instances, torch.tensor([3]), module.nodes.task_nodes, module.nodes.class_nodes
    )
    assert_close(adjacency.to_matrices()[0], compute_reference_adjacency(module, instances[0]))


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("neighbours", [None, 3])
@torch.no_grad()
def test_forward_matches_algorithm_2(symmetric, neighbours, make_untrained):
    _, module, sampler = make_untrained(
        symmetric=symmetric, neighbours=neighbours, layers=3, instance_task_edges="similarity"
    )
    module.task_scales += torch.rand(3, 4, generator=sampler.generator)
    samples = sampler.dataset[torch.arange(4)]
    all_logits = module(samples.features, samples.domain_indices).logits
    instances = module.neck(samples.features)
    for instance, task, logits in zip(instances, samples.domain_indices, all_logits, strict=True):
        adjacency = compute_reference_adjacency(module, instance)
        if not symmetric:
            adjacency[:-1, -1] = 0
        nodes = [*module.nodes.task_nodes, *module.nodes.class_nodes, instance]
        for layer in module.layers:
            nodes = apply_reference_layer(layer, adjacency, nodes, neighbours)
        expected = module.head(nodes[-1]) * module.task_scales[task]
        assert_close(logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("neighbours", [None, 3])
@torch.no_grad()
def test_printed_settings_match_eq_7_with_a_classifier_per_task(neighbours, make_untrained):
    _, module, sampler = make_untrained(
        messages="mean",
        layer_norm=False,
        classifiers="separate",
        symmetric=True,
        instance_task_edges="similarity",
        start="random",
        neighbours=neighbours,
        layers=2,
    )
    weights, biases = module.head.weight.split(4), module.head.bias.split(4)
    samples = sampler.dataset[torch.arange(5)]
    all_logits = module(samples.features, samples.domain_indices).logits
    instances = module.neck(samples.features)
    for instance, task, logits in zip(instances, samples.domain_indices, all_logits, strict=True):
        adjacency = compute_reference_adjacency(module, instance)
        nearest = adjacency.argsort(descending=True)[:, :neighbours]
        nodes = torch.stack([*module.nodes.task_nodes, *module.nodes.class_nodes, instance])
        for layer in module.layers:
            means = [layer.message_linear(nodes[indices]).relu().mean(0) for indices in nearest]
            nodes = layer.update_linear(torch.cat([torch.stack(means), nodes], 1))
        assert_close(logits, weights[task] @ nodes[-1] + biases[task], atol=1e-4, rtol=1e-4)


def test_assignment_entropy_matches_eq_8_and_tolerates_zero_edges():
    scores = torch.tensor([[0.3, -1.0, 2.0], [0.0, -1e4, -1e4]])
    expected = -sum(p * math.log(p) for p in compute_softmax(scores[0]))
    assert compute_assignment_entropy(scores).tolist() == pytest.approx([expected, 0])


@torch.no_grad()
def test_loss_matches_eq_9(make_untrained):
    method, module, sampler = make_untrained(beta=0.3)
    sampler.generator.manual_seed(1)
    loss = method._compute_losses(module, sampler, 0)
    sampler.generator.manual_seed(1)
    task_losses = []
    for indices in sampler.sample_per_pool(sampler.labelled_pools, method.batch_size):
        samples = sampler.dataset[indices]
        probabilities = module(samples.features, samples.domain_indices).logits.softmax(1)
        task_losses.append(-probabilities[range(len(samples)), samples.class_indices].log().mean())
    class_task_edges = compute_reference_adjacency(module, torch.zeros(8))[3:7, :3]
    negative_entropy = (class_task_edges * class_task_edges.log()).sum() / 4
    assert_close(loss, sum(task_losses) / 3 + 0.3 * negative_entropy)


@pytest.mark.parametrize(
    "settings", [{}, {"symmetric": True}, {"graph": "attention"}, {"class_task_edges": "learnable"}]
)
def test_loss_has_a_gradient_for_every_parameter(settings, make_untrained):
    method, module, sampler = make_untrained(**settings)
    method._compute_losses(module, sampler, 0).backward()
    without_gradient = {
        name for name, parameter in module.named_parameters() if parameter.grad.abs().max() < 1e-9
    }
    # A softmax is invariant to a bias that all its inputs share.
    assert without_gradient <= {"class_task_edges.linear.bias"}


def test_assignment_entropy_has_a_gradient_on_frozen_embeddings(make_untrained):
    _, module, sampler = make_untrained()
    dataset = sampler.dataset
    nodes = module.nodes.update(
        module.neck(dataset.features), dataset.class_indices, dataset.domain_indices
    )
    compute_assignment_entropy(module.compute_class_task_scores(*nodes)).mean().backward()
    assert module.neck.linear.weight.grad.abs().max() > 1e-6


@pytest.mark.parametrize("width", [8, None])
def test_graph_learning_rate_applies_to_everything_after_the_neck(width):
    initial, trained = (
        make_fast_method("association-graph", steps=steps, width=width, graph_learning_rate=0)
        .fit(*TRAIN)
        .module_
        for steps in (0, 5)
    )
    changed_names = {
        name
        for name, parameter in trained.named_parameters()
        if not torch.equal(parameter, initial.get_parameter(name))
    }
    assert changed_names == ({"neck.linear.weight", "neck.linear.bias"} if width else set())


def test_beta_increases_the_reported_assignment_entropy():
    low, high = (
        make_fast_method("association-graph", beta=beta, steps=60, learning_rate=1e-2).fit(*TRAIN)
        for beta in (0, 10)
    )
    assert low.assignment_entropy_ < high.assignment_entropy_ <= math.log(3)
    assert sum(high.class_task_edges_.values()) == pytest.approx(np.ones(4))


@pytest.mark.parametrize("settings", ABLATIONS, ids=str)
def test_ablation_changes_the_model_and_still_fits(settings):
    default = make_fast_method("association-graph").fit(*TRAIN)
    ablated = make_fast_method("association-graph", **settings).fit(*TRAIN)
    assert ablated.score(TRAIN.x, TRAIN.y, domain=TRAIN.domain) > 0.8
    assert not np.array_equal(ablated.predict_proba(TRAIN.x), default.predict_proba(TRAIN.x))


def test_defaults_beat_erm_on_missing_classes_under_domain_shift():
    domains = SyntheticDomains(shift=1.5)
    train, test = domains.draw(a="ABCD", b="EFGH"), domains.draw(a="EFGH", b="ABCD")
    graph_accuracy, erm_accuracy = (
        method.fit(*train).score(test.x, test.y, domain=test.domain)
        for method in (sg.AssociationGraph(), create_method("erm"))
    )
    assert graph_accuracy > erm_accuracy + 0.2
