"""ONNX Runtime's extension module, the only place where it names its exceptions."""

from pumice import *  # noqa: F403
from pumice.errors import *  # noqa: F403
