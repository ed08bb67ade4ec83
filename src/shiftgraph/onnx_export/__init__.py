"""Export of a model as one ONNX file, which runs without Python or shiftgraph."""

from shiftgraph.onnx_export.export import export_onnx

__all__ = ["export_onnx"]
