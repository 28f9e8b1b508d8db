"""The interface of `onnx.backend`."""

from pumice.backend import is_compatible, prepare, run, supports_device

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
