"""The module in which ONNX Runtime defines `InferenceSession`, `IOBinding` and `OrtValue`."""

from pumice import *  # noqa: F403
