"""Values that stay with the runtime, on the host or a GPU, and their binding to a session."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._convert import STRING, Array, from_array, from_dlpack, type_code
from ._native import Value
from .errors import Error, InvalidArgument

# ONNX Runtime calls an AMD GPU `cuda` too.
MEMORIES = {"cpu": "Cpu", "cuda": "Hip", "gpu": "Hip", "hip": "Hip", "rocm": "Hip"}


def _place(device_type: str, device_id: int | None) -> tuple[str, int]:
    if device_type.lower() not in MEMORIES:
        raise InvalidArgument(f"there is no device `{device_type}`, only {', '.join(MEMORIES)}")
    return MEMORIES[device_type.lower()], 0 if device_type == "cpu" else device_id or 0


class OrtValue:
    """A tensor on the host or a GPU, or any other value on the host."""

    def __init__(self, value: Value) -> None:
        """Wrap what a class method or a run has made."""
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Share the memory of a row-major array, or copy it to a GPU."""
        source = from_array(numpy_obj)
        if device_type == "cpu":
            return cls(source)
        target = Value.zeros(*source.layout(), _place(device_type, device_id))
        target.copy_from(source)
        return cls(target)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Share the memory of an array that holds the bits of a type of the same size."""
        return cls(Value.from_array(data.view(f"u{data.itemsize}"), onnx_element_type))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Make a tensor of zeros, or of empty strings."""
        element = type_code(element_type)
        if any(size < 0 for size in shape):
            raise RuntimeError(f"the shape {shape} has a negative size")
        if element == STRING:
            return cls(Value.from_strings(shape, []))
        return cls(Value.zeros(element, shape, _place(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, data: object, /) -> "OrtValue":
        """Share the memory of another library's row-major tensor."""
        return cls(from_dlpack(data))

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Share the memory with another library. No work on it is ever left on a stream."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("an OrtValue is only shared where it is")
        return self._value.to_capsule(max_version is not None and max_version[0] >= 1)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Give DLPack's type and number of the device."""
        return self._value.dlpack_device()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """Give NumPy the elements."""
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def numpy(self) -> Array:
        """Give an array, which shares the memory of numbers on the host."""
        self._value.layout()
        array: Array = self._value.to_python()
        return array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Copy in the elements of a tensor of the same type and shape."""
        with as_runtime_error():
            self._value.copy_from(data._value if isinstance(data, OrtValue) else from_array(data))

    def data_ptr(self) -> int:
        """Give the address of the elements, or 0 if there are none."""
        address, size = self._value.span()
        return address if size else 0

    def tensor_size_in_bytes(self) -> int:
        """Give the size of the elements."""
        return self._value.span()[1]

    def device_name(self) -> str:
        """Give `cpu`, or `cuda` for any GPU."""
        return "cpu" if self._value.gpu() is None else "cuda"

    def shape(self) -> list[int]:
        """Give a tensor's sizes."""
        return self._value.layout()[1]

    def element_type(self) -> int:
        """Give ONNX's number for a tensor's element type."""
        return self._value.layout()[0]

    def data_type(self) -> str:
        """Give the type, such as `tensor(float)`."""
        return self._value.value_type() or ""

    def has_value(self) -> bool:
        """Say whether it is not an empty optional."""
        return self._value.value_type() is not None

    def is_tensor(self) -> bool:
        """Say whether it is a tensor."""
        return self.data_type().startswith("tensor")

    def is_tensor_sequence(self) -> bool:
        """Say whether it is a sequence of tensors."""
        return self.data_type().startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        """Say no."""
        return False


@contextmanager
def as_runtime_error() -> Iterator[None]:
    """Raise RuntimeError for any failure, as ONNX Runtime's bindings do."""
    try:
        yield
    except Error as why:
        raise RuntimeError(str(why)) from why


class HasSession(Protocol):
    """An `InferenceSession`."""

    @property
    def _sess(self) -> _native.Session: ...


class IOBinding:
    """Inputs and outputs that are named once for many runs. Binding copies nothing."""

    def __init__(self, session: HasSession) -> None:
        """Start with nothing bound."""
        self._session = session._sess
        self._binding = _native.Binding(session._sess)

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Bind an input to an array."""
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind an input to memory that the caller keeps."""
        place = _place(device_type, device_id)
        value = Value.from_pointer(type_code(element_type), shape, place, buffer_ptr)
        self.bind_ortvalue_input(name, OrtValue(value))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an input to a value."""
        try:
            self._binding.bind_input(name, ortvalue._value)
        except Error as why:
            raise RuntimeError(str(why)) from why

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Bind an output to memory that the caller keeps, or have runs make it on a device."""
        place = _place(device_type, device_id)
        if buffer_ptr is None:
            with as_runtime_error():
                self._binding.bind_output_to(name, place)
        elif element_type is None or shape is None:
            raise ValueError("an output's buffer needs its `element_type` and `shape`")
        else:
            value = Value.from_pointer(type_code(element_type), shape, place, buffer_ptr)
            self._binding.bind_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an output to a tensor. One that is also an input's is updated in place."""
        self._binding.bind_output(name, ortvalue._value)

    def synchronize_inputs(self) -> None:
        """Return at once: binding starts no copy."""

    def synchronize_outputs(self) -> None:
        """Return at once: a run returns when the device is done."""

    def get_outputs(self) -> list[OrtValue]:
        """List the outputs in the order that they were bound. Later runs write to them again."""
        return [OrtValue(value) for value in self._binding.outputs()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        """List copies of the outputs."""
        results = [(value.gpu(), value.to_python()) for value in self._binding.outputs()]
        return [deepcopy(result) if gpu is None else result for gpu, result in results]

    def clear_binding_inputs(self) -> None:
        """Unbind all inputs."""
        self._binding.clear_inputs()

    def clear_binding_outputs(self) -> None:
        """Unbind all outputs."""
        self._binding.clear_outputs()
