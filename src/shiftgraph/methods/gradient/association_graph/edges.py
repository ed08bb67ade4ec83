"""The association graph's edges (Eq. 2 and 4 to 6) and the assignment entropy (Eq. 8)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Adjacency(NamedTuple):
    """The blocks of Eq. 6. `n_nodes` counts the task nodes and then the class nodes."""

    among_nodes: Tensor  # (n_nodes, n_nodes)
    instance_to_nodes: Tensor  # (n_instances, n_nodes)
    instance_to_self: Tensor  # (n_instances, 1)

    def get_instance_rows(self) -> Tensor:
        """Return the last row of each instance's matrix, shape (n_instances, n_nodes + 1)."""
        return torch.cat([self.instance_to_nodes, self.instance_to_self], 1)

    def to_matrices(self) -> Tensor:
        """Return Eq. 6 for each instance, shape (n_instances, n_nodes + 1, n_nodes + 1)."""
        among_nodes = self.among_nodes.expand(self.instance_to_nodes.shape[0], -1, -1)
        node_rows = torch.cat([among_nodes, self.instance_to_nodes[:, :, None]], 2)
        return torch.cat([node_rows, self.get_instance_rows()[:, None]], 1)


class LearnedEdges(nn.Module):
    """Eq. 2 and 4 with alpha = 1: sigmoid(W |a - b| + bias) for each pair of nodes a and b."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 1)

    def compute_scores(self, row_nodes: Tensor, column_nodes: Tensor) -> Tensor:
        """Return the edges before the sigmoid, shape (n_rows, n_columns)."""
        return self.linear((row_nodes[:, None] - column_nodes).abs())[..., 0]

    def forward(self, nodes: Tensor) -> Tensor:
        return self.compute_scores(nodes, nodes).sigmoid()


def compute_similarity_edges(instances: Tensor, nodes: Tensor) -> Tensor:
    """Return the softmax over `nodes` of the scaled dot products, shape (n_instances, n_nodes)."""
    return (instances @ nodes.T / instances.shape[1] ** 0.5).softmax(1)


def compute_distance_scores(class_nodes: Tensor, task_nodes: Tensor, alpha: float) -> Tensor:
    """Return Eq. 5 before its softmax over the tasks, shape (n_classes, n_tasks)."""
    return -((class_nodes[:, None] - task_nodes) / alpha).square().sum(2) / 2


def compute_assignment_entropy(class_task_scores: Tensor) -> Tensor:
    """Return Eq. 8 for each class. It uses log-softmax, because an edge can round to zero."""
    return -(class_task_scores.softmax(1) * class_task_scores.log_softmax(1)).sum(1)


def compute_message_weights(edges: Tensor, neighbour_count: int | None, weighted: bool) -> Tensor:
    """Return weights that average over each row's `neighbour_count` strongest edges.

    Args:
        edges: Edge weights, with the neighbours on the last axis.
        neighbour_count: None keeps every edge, and 0 gives all-zero weights.
        weighted: Weight each message by its edge. Eq. 7 as printed takes the plain mean.
    """
    weights = edges if weighted else torch.ones_like(edges)
    if neighbour_count is not None and neighbour_count < edges.shape[-1]:
        strongest = edges.topk(neighbour_count).indices
        weights = weights * torch.zeros_like(edges).scatter(-1, strongest, 1.0)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-12)
