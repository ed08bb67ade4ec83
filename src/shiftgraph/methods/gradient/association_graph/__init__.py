"""Association graph learning (Shen et al., NeurIPS 2022). Equation numbers are the paper's."""

from shiftgraph.methods.gradient.association_graph.method import AssociationGraph

__all__ = ["AssociationGraph"]
