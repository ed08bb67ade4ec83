"""The keys under which model files store the tensors of a gradient method's module."""

# Each component of a tensor's attribute path, and its spelling in the file. The right-hand side
# is part of the model format and never changes.
_SAVED_COMPONENTS = {
    # PyTorch's layers
    "weight": "weight",
    "bias": "bias",
    # Shared layers
    "neck": "neck",
    "mean": "centre",
    "components": "components",
    "linear": "linear",
    "head": "head",
    "layers": "layers",
    "nodes": "nodes",
    # Baselines
    "log_variances": "log_variance",
    "observed_cells": "labelled",
    # Association graph
    "task_nodes": "tasks",
    "class_nodes": "classes",
    "task_domain_indices": "task_domain",
    "task_edges": "task_edges",
    "class_edges": "class_edges",
    "class_task_edges": "class_task_edges",
    "task_scales": "task_scale",
    "input_norm": "before",
    "output_norm": "after",
    "message_linear": "w",
    "update_linear": "u",
    "query": "query",
    "key": "key",
    # DEGAA
    "domain_embedding": "domains",
    "embedding_network": "g",
    "domain_means": "means",
    "projection": "project",
    "graph": "graph",
    "affinity": "affinity",
    "value": "value",
    "output_projection": "merge",
    "mlp": "mlp",
    "features": "features",
    "is_target": "is_target",
    "is_target_domain": "is_target",
}


def get_saved_key(attribute_path: str) -> str:
    """Return the saved key of a `state_dict` entry, such as "layers.0.input_norm.weight".

    Raises:
        KeyError: A component of the path has no saved spelling.
    """
    components = attribute_path.split(".")
    return ".".join(name if name.isdecimal() else _SAVED_COMPONENTS[name] for name in components)
