"""The saved keys are part of the model format. Never change the expected sets."""

import pytest
from helpers import SyntheticDomains, make_fast_method

DOMAINS = SyntheticDomains(feature_count=12)
TRAIN = DOMAINS.draw(4, a="AB", b="BC") + DOMAINS.draw(4, b="AB").without_labels()


def expand_layers(*names):
    return {f"{name}.{suffix}" for name in names for suffix in ("weight", "bias")}


NECK = {"neck.centre", "neck.components"} | expand_layers("neck.linear")
ASSOCIATION_GRAPH = (
    NECK
    | {"nodes.tasks", "nodes.classes", "nodes.task_domain", "task_scale"}
    | expand_layers("head", "layers.0.before", "layers.0.after", "layers.0.w", "layers.0.u")
)
DEGAA = (
    NECK
    | {"domains.means", "nodes.features", "nodes.is_target", "is_target"}
    | expand_layers("head", "project", "domains.g.0", "domains.g.2")
    | expand_layers(*(f"graph.layers.0.{name}" for name in ("value", "merge", "mlp.0", "mlp.2")))
)


@pytest.mark.parametrize(
    ("name", "settings", "expected_keys"),
    [
        ("erm", {}, NECK | expand_layers("head")),
        ("weigh-losses", {}, NECK | expand_layers("head") | {"log_variance"}),
        ("stl", {}, NECK | {"weight", "bias", "labelled"}),
        (
            "association-graph",
            {"layers": 1, "class_task_edges": "learnable"},
            ASSOCIATION_GRAPH
            | expand_layers("task_edges.linear", "class_edges.linear", "class_task_edges.linear"),
        ),
        (
            "association-graph",
            {"layers": 1, "graph": "attention"},
            ASSOCIATION_GRAPH | expand_layers("query") | {"key.weight"},
        ),
        (
            "degaa",
            {"layers": 1},
            DEGAA | expand_layers("graph.layers.0.query", "graph.layers.0.key"),
        ),
        (
            "degaa",
            {"layers": 1, "aggregation": "affinity"},
            DEGAA | expand_layers("graph.layers.0.affinity"),
        ),
    ],
)
def test_network_arrays_have_the_released_keys(name, settings, expected_keys):
    method = make_fast_method(name, steps=1, **settings).fit(*TRAIN)
    assert set(method.predictor_.network.to_arrays()) == expected_keys
