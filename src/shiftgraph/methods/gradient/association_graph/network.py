"""The association graph as a module: its nodes, message passing (Eq. 7) and task classifiers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from shiftgraph.methods.gradient.association_graph.edges import (
    Adjacency,
    LearnedEdges,
    compute_distance_scores,
    compute_message_weights,
    compute_similarity_edges,
)
from shiftgraph.methods.gradient.dataset import TensorDataset, sample_per_key
from shiftgraph.methods.gradient.layers import (
    LinearHeads,
    ModuleOutput,
    Neck,
    ResizableBuffers,
    compute_means_by_key,
)

_NODE_MOMENTUM = 0.9
# The multiple of its neighbours' mean that the initial layers together subtract from a node.
_INITIAL_NEIGHBOUR_WEIGHT = 0.5
_RELU_OFFSET = 3.0  # shifts layer-normalised values into the linear range of the ReLU
_MAX_HEAD_SAMPLES_PER_CLASS = 200
_INITIALISATION_BATCH_SIZE = 256


@dataclass(frozen=True)
class GraphConfig:
    """The architecture. Each field is the `AssociationGraph` setting of the same name."""

    width: int | None
    start: str
    layers: int
    neighbours: int | None
    alpha_p: float
    symmetric: bool
    graph: str
    nodes: str
    instance_task_edges: str
    class_task_edges: str
    messages: str
    layer_norm: bool
    classifiers: str


class GraphNodes(ResizableBuffers):
    """The task and class nodes. A task is a domain that has labels."""

    task_nodes: Tensor  # (n_tasks, width)
    class_nodes: Tensor  # (n_classes, width)
    task_domain_indices: Tensor  # (n_tasks,)

    def __init__(self) -> None:
        super().__init__(
            task_nodes=torch.empty(0),
            class_nodes=torch.empty(0),
            task_domain_indices=torch.empty(0, dtype=torch.int64),
        )

    def initialise_from_data(
        self, features: Tensor, class_indices: Tensor, domain_indices: Tensor
    ) -> None:
        """Set each node to the mean of its samples (Eq. 1 and 3)."""
        self.task_nodes = compute_means_by_key(features, domain_indices)
        self.class_nodes = compute_means_by_key(features, class_indices)
        self.task_domain_indices = domain_indices.unique()

    def update(
        self, features: Tensor, class_indices: Tensor, domain_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Apply Algorithm 1's moving average, and return the new task and class nodes.

        The returned nodes have a gradient with respect to `features`.
        """
        all_classes = torch.arange(len(self.class_nodes), device=class_indices.device)
        is_in_task = self.task_domain_indices[:, None] == domain_indices
        is_in_class = all_classes[:, None] == class_indices
        task_nodes = _update_moving_average(self.task_nodes, is_in_task, features)
        class_nodes = _update_moving_average(self.class_nodes, is_in_class, features)
        self.task_nodes, self.class_nodes = task_nodes.detach(), class_nodes.detach()
        return task_nodes, class_nodes


class SageLayer(nn.Module):
    """The GraphSAGE layer of Eq. 7, with the authors' LayerNorm before and after if requested."""

    def __init__(self, width: int, layer_norm: bool) -> None:
        super().__init__()
        norm_class = nn.LayerNorm if layer_norm else nn.Identity
        self.input_norm = norm_class(width)
        self.output_norm = norm_class(width)
        self.message_linear = nn.Linear(width, width)  # W
        self.update_linear = nn.Linear(2 * width, width)  # U

    def initialise_as_difference(self, neighbour_weight: float) -> None:
        """Make the layer output each node minus `neighbour_weight` times its neighbours' mean.

        This preserves the encoder's features and removes part of the domain offset.
        """
        identity = torch.eye(self.message_linear.in_features)
        self.message_linear.weight.copy_(identity)
        self.message_linear.bias.fill_(_RELU_OFFSET)
        self.update_linear.weight.copy_(torch.cat([-neighbour_weight * identity, identity], 1))
        self.update_linear.bias.fill_(neighbour_weight * _RELU_OFFSET)

    def compute_messages(self, nodes: Tensor) -> Tensor:
        return self.message_linear(self.input_norm(nodes)).relu()

    def update_nodes(self, nodes: Tensor, aggregated_messages: Tensor) -> Tensor:
        inputs = torch.cat([aggregated_messages, self.input_norm(nodes)], -1)
        return self.output_norm(self.update_linear(inputs))


class AssociationNetwork(nn.Module):
    """Refines each sample in a graph with the task and class nodes, and classifies it."""

    layers: Any  # a ModuleList of SageLayer

    def __init__(
        self, config: GraphConfig, feature_count: int, class_count: int, domain_count: int
    ) -> None:
        super().__init__()
        self.config = config
        self.neck = Neck(feature_count, config.width, whiten=config.start == "data")
        self.nodes = GraphNodes()
        width = self.neck.width
        self.layers = nn.ModuleList(
            SageLayer(width, config.layer_norm) for _ in range(config.layers)
        )
        if config.graph == "association":
            self.task_edges = LearnedEdges(width)
            self.class_edges = LearnedEdges(width)
        else:
            self.query = nn.Linear(width, width)
            self.key = nn.Linear(width, width, bias=False)
        if config.class_task_edges == "learnable":
            self.class_task_edges = LearnedEdges(width)
        # A separate head learns nothing about a class that its task has no labels for.
        is_shared = config.classifiers == "shared"
        self.head = LinearHeads(width, class_count, head_count=1 if is_shared else domain_count)
        self.task_scales = (
            nn.Parameter(torch.ones(domain_count, class_count)) if is_shared else None
        )

    def initialise_from_data(self, dataset: TensorDataset, generator: torch.Generator) -> None:
        """Compute the nodes. With `start="data"`, also initialise the neck, layers and head."""
        labelled = dataset[dataset.has_class]
        self.neck.initialise_from_data(labelled.features)
        self.nodes.initialise_from_data(
            self.neck(labelled.features), labelled.class_indices, labelled.domain_indices
        )
        if self.config.start != "data":
            return
        for layer in self.layers:
            layer.initialise_as_difference(_INITIAL_NEIGHBOUR_WEIGHT / len(self.layers))
        indices = sample_per_key(labelled.class_indices, _MAX_HEAD_SAMPLES_PER_CLASS, generator)
        batches = [labelled[chunk] for chunk in indices.split(_INITIALISATION_BATCH_SIZE)]
        refined = [self(batch.features, batch.domain_indices).features for batch in batches]
        self.head.initialise_from_data(torch.cat(refined), labelled.class_indices[indices])

    def forward(self, features: Tensor, domain_indices: Tensor) -> ModuleOutput:
        refined = self.pass_messages(
            self.neck(features), domain_indices, self.nodes.task_nodes, self.nodes.class_nodes
        )
        return ModuleOutput.from_logits(self.classify(refined, domain_indices), refined)

    def classify(self, refined: Tensor, domain_indices: Tensor) -> Tensor:
        """Return the logits of each instance's task classifier."""
        logits = self.head(refined, domain_indices)
        return logits if self.task_scales is None else logits * self.task_scales[domain_indices]

    def compute_class_task_scores(self, task_nodes: Tensor, class_nodes: Tensor) -> Tensor:
        """Return the class-task edges before their softmax, shape (n_classes, n_tasks)."""
        if self.config.class_task_edges == "learnable":
            return self.class_task_edges.compute_scores(class_nodes, task_nodes)
        scores = compute_distance_scores(class_nodes, task_nodes, self.config.alpha_p)
        return torch.zeros_like(scores) if self.config.class_task_edges == "equal" else scores

    def pass_messages(
        self, instances: Tensor, domain_indices: Tensor, task_nodes: Tensor, class_nodes: Tensor
    ) -> Tensor:
        """Return `instances` after message passing, each in a graph of its own (Algorithm 2)."""
        if not self.layers:
            return instances
        nodes, adjacency = self.build_graph(instances, domain_indices, task_nodes, class_nodes)
        if self.config.symmetric and self.config.graph != "direct":
            return self._pass_symmetric_messages(instances, nodes, adjacency)
        return self._pass_directed_messages(instances, nodes, adjacency)

    def build_graph(
        self, instances: Tensor, domain_indices: Tensor, task_nodes: Tensor, class_nodes: Tensor
    ) -> tuple[Tensor, Adjacency]:
        """Return the nodes that the settings keep, shape (n_nodes, width), and their edges."""
        node_types = "class" if self.config.graph == "direct" else self.config.nodes
        nodes = {
            "both": torch.cat([task_nodes, class_nodes]),
            "task": task_nodes,
            "class": class_nodes,
        }[node_types]
        if self.config.graph != "association":
            return nodes, self._compute_attention_edges(instances, nodes)

        instance_blocks = []
        if node_types != "class":
            instance_blocks.append(self._connect_to_tasks(instances, domain_indices, task_nodes))
        if node_types != "task":
            instance_blocks.append(compute_similarity_edges(instances, class_nodes))
        if node_types == "both":
            class_task = self.compute_class_task_scores(task_nodes, class_nodes).softmax(1)
            task_rows = torch.cat([self.task_edges(task_nodes), class_task.T], 1)
            class_rows = torch.cat([class_task, self.class_edges(class_nodes)], 1)
            among_nodes = torch.cat([task_rows, class_rows])
        else:
            among_nodes = (self.task_edges if node_types == "task" else self.class_edges)(nodes)
        self_loops = torch.ones_like(instances[:, :1])
        return nodes, Adjacency(among_nodes, torch.cat(instance_blocks, 1), self_loops)

    def _connect_to_tasks(
        self, instances: Tensor, domain_indices: Tensor, task_nodes: Tensor
    ) -> Tensor:
        similarity_edges = compute_similarity_edges(instances, task_nodes)
        if self.config.instance_task_edges == "similarity":
            return similarity_edges
        is_own_task = domain_indices[:, None] == self.nodes.task_domain_indices
        own_task_edges = is_own_task.to(instances.dtype)
        has_task = own_task_edges.sum(1, keepdim=True) > 0  # a domain without labels has no node
        return torch.where(has_task, own_task_edges, similarity_edges)

    def _compute_attention_edges(self, instances: Tensor, nodes: Tensor) -> Adjacency:
        """The paper's attention graph: one self-attention over all types of node."""
        queries, node_keys = self.query(instances), self.key(nodes)
        self_scores = (queries * self.key(instances)).sum(1, keepdim=True)
        scores = torch.cat([queries @ node_keys.T, self_scores], 1)
        weights = (scores / instances.shape[1] ** 0.5).softmax(1)
        among_nodes = compute_similarity_edges(self.query(nodes), node_keys)
        return Adjacency(among_nodes, weights[:, :-1], weights[:, -1:])

    def _pass_symmetric_messages(
        self, instances: Tensor, nodes: Tensor, adjacency: Adjacency
    ) -> Tensor:
        """Each instance also sends messages, so it needs its own copy of every node."""
        weights = self._compute_message_weights(adjacency.to_matrices())
        graphs = torch.cat([nodes.expand(instances.shape[0], -1, -1), instances[:, None]], 1)
        *hidden_layers, last_layer = self.layers
        for layer in hidden_layers:
            graphs = layer.update_nodes(graphs, weights @ layer.compute_messages(graphs))
        instance_messages = weights[:, -1:] @ last_layer.compute_messages(graphs)
        return last_layer.update_nodes(graphs[:, -1], instance_messages[:, 0])

    def _pass_directed_messages(
        self, instances: Tensor, nodes: Tensor, adjacency: Adjacency
    ) -> Tensor:
        """Instances only receive messages, so all share one copy of the nodes."""
        node_weights = self._compute_message_weights(adjacency.among_nodes)
        instance_weights = self._compute_message_weights(adjacency.get_instance_rows())
        for layer in self.layers:
            node_messages = layer.compute_messages(nodes)
            from_nodes = instance_weights[:, :-1] @ node_messages
            from_self = instance_weights[:, -1:] * layer.compute_messages(instances)
            instances = layer.update_nodes(instances, from_nodes + from_self)
            if self.config.graph != "direct":
                nodes = layer.update_nodes(nodes, node_weights @ node_messages)
        return instances

    def _compute_message_weights(self, edges: Tensor) -> Tensor:
        is_weighted = self.config.messages == "weighted"
        return compute_message_weights(edges, self.config.neighbours, is_weighted)


def _update_moving_average(nodes: Tensor, is_member: Tensor, features: Tensor) -> Tensor:
    """`is_member` has shape (n_nodes, n_samples). A node with no member is unchanged."""
    member_counts = is_member.sum(1, keepdim=True)
    batch_means = is_member.to(features.dtype) @ features / member_counts.clamp(min=1)
    averages = _NODE_MOMENTUM * nodes + (1 - _NODE_MOMENTUM) * batch_means
    return torch.where(member_counts > 0, averages, nodes)
