"""ONNX's back end interface, for `onnx.backend.test`. It needs the package `onnx`."""

from collections.abc import Mapping
from typing import Any

from onnx import ModelProto

from ._environment import get_available_providers, get_device
from ._session import InferenceSession, Model

__all__ = ["is_compatible", "prepare", "run", "supports_device"]


class PreparedModel:
    """A session that takes its inputs in order."""

    def __init__(self, session: InferenceSession) -> None:
        """Wrap the session."""
        self._session = session

    def run(self, inputs: Any, **kwargs: object) -> list[Any]:
        """Give all outputs for a list of inputs, for a mapping of them, or for the only one."""
        if not isinstance(inputs, Mapping):
            names = [argument.name for argument in self._session.get_inputs()]
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip(names, listed, strict=False))
        return self._session.run(None, inputs)


def supports_device(device: str) -> bool:
    """Say whether `CPU` or `GPU` works here. ONNX also calls any GPU `CUDA`."""
    return device == "CPU" or (device in ("GPU", "CUDA") and get_device() == "GPU")


def is_compatible(model: object, device: str = "CPU", **kwargs: object) -> bool:
    """Say whether the device works. Only loading a model shows whether it is supported."""
    return supports_device(device)


def prepare(
    model: ModelProto | Model | InferenceSession, device: str = "CPU", **kwargs: object
) -> PreparedModel:
    """Load a model for that device."""
    if isinstance(model, InferenceSession):
        return PreparedModel(model)
    if not supports_device(device):
        raise RuntimeError(f"the device {device} does not work here")
    source = model.SerializeToString() if isinstance(model, ModelProto) else model
    providers = None if device == "CPU" else get_available_providers()
    return PreparedModel(InferenceSession(source, providers=providers))


def run(
    model: ModelProto | Model, inputs: object, device: str = "CPU", **kwargs: object
) -> list[Any]:
    """Load a model and run it once."""
    return prepare(model, device).run(inputs)
