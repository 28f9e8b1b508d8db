"""Values from and to the objects that are not plain row-major arrays."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._native import Value
from .errors import InvalidArgument, NotImplemented

Array = NDArray[Any]

STRING = 8
# By ONNX's number for each element type: its name there, and in NumPy or ml_dtypes.
TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    STRING: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
}
LAST_NUMPY_TYPE = 13
# Pumice fills the byte of such an element with its sign, and ml_dtypes does not.
NARROW_SIGNED = (22, 26)
BY_ONNX_NAME = {f"tensor({name})": code for code, (name, _) in TYPES.items()}
BY_NUMPY_NAME = {name: code for code, (_, name) in TYPES.items()}


def type_code(dtype: DTypeLike | int) -> int:
    """Give ONNX's number for a NumPy type, or for itself."""
    if isinstance(dtype, int):
        return dtype
    dtype = np.dtype(dtype)
    if dtype.kind in "OSTU":
        return STRING
    if dtype.name not in BY_NUMPY_NAME:
        raise InvalidArgument(f"ONNX's tensors here cannot hold {dtype}")
    return BY_NUMPY_NAME[dtype.name]


def numpy_type(element: int) -> np.dtype[Any]:
    """Give the type for ONNX's number, from ml_dtypes where NumPy has none."""
    name = TYPES[element][1]
    if element <= LAST_NUMPY_TYPE:
        return np.dtype(name)
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(import_module("ml_dtypes"), name))
    except (ImportError, AttributeError) as why:
        raise NotImplemented(f"NumPy has no {name}; install ml_dtypes") from why  # noqa: F901
    return dtype


def from_array(array: Array) -> Value:
    """Make a value that shares the array's memory, if its numbers are row-major."""
    element = type_code(array.dtype)
    if element == STRING:
        return Value.from_strings(array.shape, array.ravel().tolist())
    if element in NARROW_SIGNED:
        array = array.astype(np.int8)
    elif element > LAST_NUMPY_TYPE:
        array = array.view(f"u{array.itemsize}")
    return Value.from_array(np.asarray(array, array.dtype.newbyteorder("="), order="C"), element)


def from_dlpack(source: Any) -> Value:
    """Make a value that shares the memory of another library's tensor, or of its capsule."""
    if not hasattr(source, "__dlpack__"):
        return Value.from_capsule(source)
    try:
        return Value.from_capsule(source.__dlpack__(max_version=(1, 1)))
    except TypeError:
        # This is how a library from before DLPack 1.0 says so.
        return Value.from_capsule(source.__dlpack__())


def to_value(given: Any, declared: str) -> Value:
    """Make a value for an input of the declared type, such as `seq(tensor(float))`."""
    kind, _, content = declared[:-1].partition("(")
    if isinstance(value := getattr(given, "_value", None), Value):
        return value
    if given is None:
        return Value.absent()
    if kind == "optional":
        return to_value(given, content)
    if kind == "seq" and isinstance(given, Sequence):
        return Value.sequence([to_value(member, content) for member in given])
    if kind == "map" and isinstance(given, Mapping):
        key, _, values = content.partition(",")
        keys = to_value(list(given), f"tensor({key})")
        return Value.map(keys, to_value(list(given.values()), values))
    if kind == "map" and isinstance(given, list) and len(given) == 1:
        return to_value(given[0], declared)
    if isinstance(given, np.ndarray | np.generic):
        return from_array(np.asarray(given))
    if hasattr(given, "__dlpack__"):
        return from_dlpack(given)
    if kind != "tensor" or isinstance(given, Mapping):
        raise InvalidArgument(f"expected {declared}, found {type(given).__name__}")
    try:
        return from_array(np.asarray(given, numpy_type(BY_ONNX_NAME[declared])))
    except (TypeError, ValueError, OverflowError) as why:
        raise RuntimeError(f"expected {declared}: {why}") from why


def string_array(strings: list[str | bytes], shape: list[int]) -> Array:
    """Put row-major strings into an array of objects."""
    return np.array(strings, object).reshape(shape)


def typed_array(bits: Array, element: int) -> Array:
    """Give its type to an array that holds the bits of one which NumPy lacks."""
    dtype = numpy_type(element)
    return bits.view(np.int8).astype(dtype) if element in NARROW_SIGNED else bits.view(dtype)
