"""The default method. `pipeline.py` lists the stages of a fit, and `network.py` is inference."""

from shiftgraph.methods.prototype.estimator import PrototypeGraph

__all__ = ["PrototypeGraph"]
