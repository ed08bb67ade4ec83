"""The `AssociationGraph` estimator and its loss."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftgraph.methods.gradient.association_graph.edges import compute_assignment_entropy
from shiftgraph.methods.gradient.association_graph.network import AssociationNetwork, GraphConfig
from shiftgraph.methods.gradient.batch_sampler import BatchSampler
from shiftgraph.methods.gradient.trainer import GradientMethod
from shiftgraph.methods.settings import choice_setting, float_setting, integer_setting


@dataclass(kw_only=True, eq=False, repr=False)
class AssociationGraph(GradientMethod):
    """Refines each sample with messages from a graph of task (domain) and class nodes.

    Reference: Shen et al., "Association Graph Learning for Multi-Task Classification with Category
    Shifts", NeurIPS 2022. `GradientMethod` documents the training settings.

    Args:
        graph_learning_rate: The rate of the graph and classifiers. It leaves `learning_rate` to the
            linear layer before them. None uses `learning_rate`, at which the graph unlearns the
            subtraction of the task node that `start="data"` gives it.
        layers: The number of message passing layers, L.
        neighbours: The number of strongest edges that each node keeps, k. None keeps all.
        beta: The weight of the assignment entropy in the loss.
        alpha_p: The length scale of the class-task edges in Eq. 5.
        symmetric: Whether samples also send messages to the nodes, as in the paper. That
            multiplies the cost by the number of nodes.
        softmax: Whether a task's loss covers "all" classes, as in the paper, or only those
            "observed" there, so that the loss does not suppress its missing classes.
        instance_task_edges: Whether a sample is joined to its "own" task, or to every task by
            "similarity", as in the paper.
        graph: "association", or an ablation: "attention" or "direct" (cross-attention to the
            class nodes).
        nodes: "both" types of node, or only the "task" or "class" nodes.
        class_task_edges: "distance" (Eq. 5), or an ablation: "equal" or "learnable".
        messages: "weighted" by the edges as in the authors' code, or Eq. 7's plain "mean".
        layer_norm: Whether layers normalise their input and output, as in the authors' code.
        classifiers: One "shared" head with a scale per task, as in the authors' code, or a
            "separate" head per task.
    """

    learning_rate: float = float_setting(4e-4)
    graph_learning_rate: float | None = float_setting(1e-5, optional=True)
    layers: int = integer_setting(2)
    neighbours: int | None = integer_setting(None, optional=True)
    beta: float = float_setting(0.1)
    alpha_p: float = float_setting(4.0, low=1e-6)
    symmetric: bool = choice_setting(False, True)
    softmax: str = choice_setting("all", "observed")
    instance_task_edges: str = choice_setting("own", "similarity")
    graph: str = choice_setting("association", "attention", "direct")
    nodes: str = choice_setting("both", "task", "class")
    class_task_edges: str = choice_setting("distance", "equal", "learnable")
    messages: str = choice_setting("weighted", "mean")
    layer_norm: bool = choice_setting(True, False)
    classifiers: str = choice_setting("shared", "separate")

    legacy_settings: ClassVar[dict[str, Any]] = {
        "instance_task_edges": "similarity",
        "graph_learning_rate": None,
    }

    @property
    def assignment_entropy_(self) -> float:
        """The mean over classes of Eq. 8, as in the paper's Table 1."""
        return float(compute_assignment_entropy(self._compute_fitted_scores()).mean())

    @property
    def class_task_edges_(self) -> dict[str, np.ndarray]:
        """For each domain that has labels, the weight of its edge to each class (Eq. 5)."""
        task_names = self.domains_[self.module_.nodes.task_domain_indices.numpy()]
        edges = self._compute_fitted_scores().softmax(1)
        return dict(zip(task_names, edges.T.numpy(), strict=True))

    def get_paper_metrics(self) -> dict[str, float]:
        return {"assignment_entropy": self.assignment_entropy_}

    def _create_module(
        self, feature_count: int, class_count: int, domain_count: int
    ) -> AssociationNetwork:
        settings = {field.name: getattr(self, field.name) for field in fields(GraphConfig)}
        return AssociationNetwork(GraphConfig(**settings), feature_count, class_count, domain_count)

    def _get_parameter_groups(self, module: AssociationNetwork) -> list[dict[str, Any]]:
        if self.graph_learning_rate is None:
            return super()._get_parameter_groups(module)
        neck_parameters = set(module.neck.parameters())
        other_parameters = [
            parameter for parameter in module.parameters() if parameter not in neck_parameters
        ]
        return [
            {"params": module.neck.parameters(), "lr": self.learning_rate},
            {"params": other_parameters, "lr": self.graph_learning_rate},
        ]

    def _get_running_averages(self, module: AssociationNetwork) -> list[Tensor]:
        return [module.nodes.task_nodes, module.nodes.class_nodes]

    def _compute_losses(
        self, module: AssociationNetwork, sampler: BatchSampler, step: int
    ) -> Tensor:
        """Eq. 9. Tasks have equal batch sizes, so the mean over samples is the mean over tasks."""
        indices = sampler.sample_per_pool(sampler.labelled_pools, self.batch_size)
        features, class_indices, domain_indices = sampler.load_batch(indices)
        instances = module.neck(features)
        task_nodes, class_nodes = module.nodes.update(instances, class_indices, domain_indices)
        refined = module.pass_messages(instances, domain_indices, task_nodes, class_nodes)
        logits = module.classify(refined, domain_indices)
        if self.softmax == "observed":
            logits = logits.masked_fill(~sampler.observed_cells[domain_indices], -torch.inf)
        class_task_scores = module.compute_class_task_scores(task_nodes, class_nodes)
        entropy = compute_assignment_entropy(class_task_scores).mean()
        return cross_entropy(logits, class_indices) - self.beta * entropy

    def _compute_fitted_scores(self) -> Tensor:
        nodes = self.module_.nodes
        return self.module_.compute_class_task_scores(nodes.task_nodes, nodes.class_nodes)
