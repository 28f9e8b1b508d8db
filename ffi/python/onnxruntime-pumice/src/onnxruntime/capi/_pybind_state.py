"""Another name for the extension module."""

from .onnxruntime_pybind11_state import *  # noqa: F403
