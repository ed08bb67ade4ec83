"""Attentional aggregation over source and target samples (Eq. 2 to 7)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, scaled_dot_product_attention

_INITIAL_RESIDUAL_SCALE = 0.1
_MASKED_SCORE = -1e9  # finite, so that a row without edges has no NaN


class GraphLayer(nn.Module):
    """One residual message passing step (Eq. 2).

    Args:
        width: The size of a node.
        head_count: The number of attention heads, which must divide `width`.
        aggregation: "attention" (Eq. 3 to 6), or the ablation's learned "affinity" matrix.
        scale_scores: Divide attention scores by the root of a head's width. Eq. 6 does not.
    """

    def __init__(self, width: int, head_count: int, aggregation: str, scale_scores: bool) -> None:
        super().__init__()
        self.head_count = head_count
        self.uses_attention = aggregation == "attention"
        self.score_scale = (width // head_count) ** -0.5 if scale_scores else 1.0
        if self.uses_attention:
            self.query = nn.Linear(width, width)  # Eq. 3
            self.key = nn.Linear(width, width)  # Eq. 4
        else:
            self.affinity = nn.Linear(width, 1)
        self.value = nn.Linear(width, width)  # Eq. 4
        self.output_projection = nn.Linear(width, width)  # Eq. 7
        self.mlp: Any = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, receivers: Tensor, senders: Tensor, edges: Tensor) -> Tensor:
        """Update `receivers`. Receiver i aggregates the senders j for which `edges[i, j]`."""
        values = self._split_heads(self.value(senders))
        if self.uses_attention:  # Eq. 5 and 6
            queries = self._split_heads(self.query(receivers))
            keys = self._split_heads(self.key(senders))
            aggregated = scaled_dot_product_attention(
                queries, keys, values, edges, scale=self.score_scale
            )
        else:  # a softmax of log-sigmoids is a row-normalised affinity matrix
            scores = logsigmoid(self.affinity((receivers[:, None] - senders).abs()))[..., 0]
            aggregated = scores.masked_fill(~edges, _MASKED_SCORE).softmax(1) @ values
        messages = self.output_projection(aggregated[0].transpose(0, 1).flatten(1))
        return receivers + self.mlp(torch.cat([receivers, messages], 1))

    def _split_heads(self, nodes: Tensor) -> Tensor:
        """Reshape (n_nodes, width) to (1, head_count, n_nodes, width / head_count)."""
        return nodes.unflatten(1, (self.head_count, -1)).transpose(0, 1)[None]


class AttentionGraph(nn.Module):
    """`GraphLayer`s that alternate between self edges and cross edges, starting with self edges.

    Self edges join sources to sources and targets to targets. Cross edges join the two.
    """

    layers: Any  # a ModuleList of GraphLayer

    def __init__(
        self, width: int, head_count: int, layer_count: int, aggregation: str, scale_scores: bool
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            GraphLayer(width, head_count, aggregation, scale_scores) for _ in range(layer_count)
        )

    def initialise_near_identity(self) -> None:
        """Scale down each layer's residual branch."""
        for layer in self.layers:
            layer.mlp[-1].weight.mul_(_INITIAL_RESIDUAL_SCALE)
            layer.mlp[-1].bias.zero_()

    def forward(self, nodes: Tensor, is_target: Tensor) -> Tensor:
        """Return `nodes` after each has attended to the others, as in training."""
        edges = _build_edges(is_target, is_target)
        for index, layer in enumerate(self.layers):
            nodes = layer(nodes, nodes, edges[index % 2])
        return nodes

    def refine_queries(
        self, queries: Tensor, query_is_target: Tensor, nodes: Tensor, node_is_target: Tensor
    ) -> Tensor:
        """Return `queries` after attending to the graph of `nodes`, and not to one another."""
        query_edges = _build_edges(query_is_target, node_is_target)
        node_edges = _build_edges(node_is_target, node_is_target)
        for index, layer in enumerate(self.layers):
            queries = layer(queries, nodes, query_edges[index % 2])
            nodes = layer(nodes, nodes, node_edges[index % 2])
        return queries


def _build_edges(receiver_is_target: Tensor, sender_is_target: Tensor) -> tuple[Tensor, Tensor]:
    """Return the masks of the self edges and of the cross edges."""
    self_edges = receiver_is_target[:, None] == sender_is_target
    return self_edges, ~self_edges
