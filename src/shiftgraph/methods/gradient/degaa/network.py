"""DEGAA as a module: features joined with their domain embedding, the graph, and the head."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftgraph.methods.gradient.dataset import TensorDataset, sample_per_key
from shiftgraph.methods.gradient.degaa.attention import AttentionGraph
from shiftgraph.methods.gradient.degaa.domain_embedding import DomainEmbedding
from shiftgraph.methods.gradient.layers import LinearHeads, ModuleOutput, Neck, ResizableBuffers

# Low, so that the logit of `unknown`, which starts at zero, can overtake those of the classes.
_INITIAL_LOGIT_SCALE = 8.0
_MAX_STORED_NODES = 128  # of the sources, and again of the targets


@dataclass(frozen=True)
class DEGAAConfig:
    """The architecture. Each field is the `DEGAA` setting of the same name."""

    width: int | None
    start: str
    layers: int
    heads: int
    domain_embedding: str
    aggregation: str
    attention_scaling: bool
    classifiers: str


class StoredNodes(ResizableBuffers):
    """The training samples that a sample attends to in prediction."""

    features: Tensor  # (n_nodes, width)
    is_target: Tensor  # (n_nodes,)

    def __init__(self) -> None:
        super().__init__(features=torch.empty(0), is_target=torch.empty(0, dtype=torch.bool))


class PseudoLabelHistory(ResizableBuffers):
    """Each round's training labels. It is a submodule during training, so checkpoints hold it."""

    class_indices: Tensor  # (n_rounds, n_samples); `class_count` stands for `unknown`

    def __init__(self, sample_count: int) -> None:
        super().__init__(class_indices=torch.empty(0, sample_count, dtype=torch.int64))

    def append(self, class_indices: Tensor) -> None:
        latest = class_indices[None].to(self.class_indices.device)
        self.class_indices = torch.cat([self.class_indices, latest])


class DEGAANetwork(nn.Module):
    """Classifies each sample into the known classes and one more, `unknown`."""

    is_target_domain: Tensor

    def __init__(
        self, config: DEGAAConfig, feature_count: int, class_count: int, domain_count: int
    ) -> None:
        super().__init__()
        self.config = config
        self.neck = Neck(feature_count, config.width, whiten=config.start == "data")
        width = self.neck.width
        self.domain_embedding = DomainEmbedding(feature_count, width, domain_count)
        joined_width = 2 * width if config.domain_embedding == "concatenate" else width
        self.projection = nn.Linear(joined_width, width)
        self.graph = AttentionGraph(
            width, config.heads, config.layers, config.aggregation, config.attention_scaling
        )
        head_count = 1 if config.classifiers == "shared" else 2  # source head, then target head
        self.head = LinearHeads(width, class_count + 1, head_count)
        self.nodes = StoredNodes()
        self.register_buffer("is_target_domain", torch.zeros(domain_count, dtype=torch.bool))

    def initialise_from_data(self, dataset: TensorDataset, generator: torch.Generator) -> None:
        """Prepare for training. With `start="data"`, begin as a nearest-mean classifier."""
        self.is_target_domain[dataset.domain_indices[~dataset.has_class]] = True
        self.history = PseudoLabelHistory(len(dataset))
        if self.config.start != "data":
            return
        self.neck.initialise_from_data(dataset.features)
        nn.init.eye_(self.projection.weight)
        nn.init.zeros_(self.projection.bias)
        self.graph.initialise_near_identity()
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        labelled = dataset[dataset.has_class]
        self.head.initialise_from_data(
            self.neck(labelled.features), labelled.class_indices, _INITIAL_LOGIT_SCALE
        )

    def store_nodes(self, dataset: TensorDataset, generator: torch.Generator) -> None:
        """Keep a random subset of the sources and of the targets, for `forward` to attend to."""
        samples = dataset[sample_per_key(dataset.is_unlabelled, _MAX_STORED_NODES, generator)]
        self.nodes.features = self.project_features(samples.features, samples.domain_indices)
        self.nodes.is_target = samples.is_unlabelled

    def project_features(self, features: Tensor, domain_indices: Tensor) -> Tensor:
        """Map samples, with their domain embeddings, to the space common to all domains."""
        joined = self.neck(features)
        if self.config.domain_embedding != "none":
            # Detached, because G is trained beforehand with its own loss.
            embeddings = self.domain_embedding(features, domain_indices).detach()
            if self.config.domain_embedding == "concatenate":
                joined = torch.cat([joined, embeddings], 1)
            else:
                joined = joined * (1 + embeddings)
        return self.projection(joined)

    def forward(self, features: Tensor, domain_indices: Tensor) -> ModuleOutput:
        """A domain index of -1 marks a target sample of an unspecified domain."""
        projected = self.project_features(features, domain_indices)
        is_target = self.is_target_domain[domain_indices] | (domain_indices < 0)
        refined = self.graph.refine_queries(
            projected, is_target, self.nodes.features, self.nodes.is_target
        )
        logits = self.head(refined, is_target)
        known_logits, unknown_logits = logits[:, :-1], logits[:, -1]
        unknown_score = (unknown_logits - known_logits.amax(1)).sigmoid()
        return ModuleOutput(known_logits, unknown_score, projected)
