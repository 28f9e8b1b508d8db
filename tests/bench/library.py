"""libpumice through its C API, for benchmarks that run models side by side in one process."""

import ctypes
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from tests.models.layout import Array, Tensors

from .runtimes import RunError

MAX_RANK = 12


class Tensor(ctypes.Structure):
    """`pumice_tensor`."""

    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int32),
        ("memory", c_int32),
        ("rank", c_size_t),
        ("shape", c_size_t * MAX_RANK),
        ("data", c_void_p),
        ("size", c_size_t),
    )

    def point_at(self, name: str, array: Array) -> None:
        """Stand for a row-major array, which the caller keeps."""
        self.name, self.dtype = name.encode(), helper.np_dtype_to_tensor_dtype(array.dtype)
        self.rank, self.shape[: array.ndim] = array.ndim, array.shape
        self.data, self.size = array.ctypes.data, array.nbytes


class Runtime:
    """A `pumice_runtime`. It and what is made from it last as long as the process."""

    def __init__(self, library: Path, options: Mapping[str, str]) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.pumice_last_error.restype = c_char_p
        self.library.pumice_runtime_device.restype = c_char_p
        self.library.pumice_model_output_count.restype = c_size_t
        self.handle = self.make("runtime_new", self.settings(options))

    def settings(self, options: Mapping[str, str]) -> c_void_p:
        """Make a `pumice_options`."""
        settings = self.make("options_new")
        for key, value in options.items():
            self.call("options_set", settings, key.encode(), value.encode())
        return settings

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function that returns a status. Other Python threads run meanwhile."""
        if getattr(self.library, f"pumice_{name}")(*arguments) != 0:
            raise RunError(self.library.pumice_last_error().decode())

    def make(self, name: str, *arguments: Any) -> c_void_p:
        """Call a function that makes a handle."""
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def device(self) -> str:
        """Name the device that was taken."""
        name: str = self.library.pumice_runtime_device(self.handle).decode()
        return name

    def open(self, model: Path, options: Mapping[str, str] | None = None) -> c_void_p:
        """Load a model, with any options of its own."""
        handle = self.make("runtime_with_options", self.handle, self.settings(options or {}))
        return self.make("model_open", handle, bytes(model))


class Context:
    """A `pumice_context`, with the inputs that it runs on."""

    def __init__(self, runtime: Runtime, model: c_void_p, inputs: Tensors) -> None:
        self.runtime = runtime
        self.handle = runtime.make("context_new", model)
        self.output_count = runtime.library.pumice_model_output_count(model)
        self.bind(inputs)

    def bind(self, inputs: Tensors) -> None:
        """Take other inputs."""
        # The tensors point into these.
        self.arrays = {name: np.asarray(array, order="C") for name, array in inputs.items()}
        self.inputs = (Tensor * len(inputs))()
        for tensor, (name, array) in zip(self.inputs, self.arrays.items(), strict=True):
            tensor.point_at(name, array)

    def compute(self) -> None:
        """Run, and leave the outputs in the context."""
        count = c_size_t(len(self.inputs))
        self.runtime.call("context_run", self.handle, self.inputs, count, None, c_size_t(0), None)

    def run(self) -> list[Array]:
        """Run, and copy each output to a new array."""
        self.compute()
        return [self.read(c_size_t(index)) for index in range(self.output_count)]

    def read(self, index: c_size_t) -> Array:
        """Copy an output of the last run."""
        tensor = Tensor()
        self.runtime.call("context_output", self.handle, index, byref(tensor))
        array = np.empty(tensor.shape[: tensor.rank], helper.tensor_dtype_to_np_dtype(tensor.dtype))
        tensor.data = array.ctypes.data
        self.runtime.call("context_read", self.handle, index, byref(tensor))
        return array
