"""The ablation studies of the two papers."""

from typing import Any

# Method name -> the settings of each variant. The first is the method's defaults.
STUDIES: dict[str, list[dict[str, Any]]] = {
    "association-graph": [
        {},
        {"steps": 0},
        {"symmetric": True},
        {"softmax": "observed"},
        *({"layers": count} for count in (0, 1, 3, 4, 5)),
        *({"neighbours": count} for count in (0, 2, 4, 8)),
        *({"beta": beta} for beta in (0, 0.01, 1)),
        {"graph": "attention"},
        {"graph": "direct", "layers": 1},
        {"nodes": "task"},
        {"nodes": "class"},
        {"class_task_edges": "equal"},
        {"class_task_edges": "learnable"},
    ],
    "degaa": [
        {},
        {"domain_embedding": "none"},
        {"domain_embedding": "multiply"},
        {"aggregation": "affinity"},
        {"layers": 0},
        {"lof": "sources"},
        {"lof": "targets"},
        *({"width": width} for width in (32, 256)),
    ],
}
