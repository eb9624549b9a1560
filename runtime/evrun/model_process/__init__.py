"""The process in which ONNX Runtime loads and runs one model. Only a daemon starts it."""
