"""DEGAA (Lal et al., 2021). Equation numbers are the paper's."""

from shiftgraph.methods.gradient.degaa.method import DEGAA

__all__ = ["DEGAA"]
