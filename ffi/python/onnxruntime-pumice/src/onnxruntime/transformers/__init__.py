"""The one part of ONNX Runtime's tools for transformers that Optimum needs to run a model."""
