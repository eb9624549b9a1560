"""Stands in for the MLA on a host: ONNX Runtime, in a child process for each model."""
