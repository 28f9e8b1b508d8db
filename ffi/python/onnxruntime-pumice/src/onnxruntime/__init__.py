"""ONNX Runtime's Python interface, provided by Pumice."""

from . import _checks

_checks.refuse_onnx_runtime()
_checks.require_pumice()

from pumice import *  # noqa: E402, F403
from pumice import ORT_VERSION  # noqa: E402

from . import capi as capi  # noqa: E402

__version__ = ORT_VERSION
