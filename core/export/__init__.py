"""Exports for use outside ReID Lens: a deployable ONNX model with its policy, and embedding tables."""
