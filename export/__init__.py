"""ONNX graphs, the C header, and flashing."""
