"""The element types of NumPy and PyTorch for those that a session reports."""

from importlib import import_module
from typing import Any

import numpy as np


def _element(ort_type: str, library: Any) -> Any:
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    name = {"float": "float32", "double": "float64"}.get(name, name)
    # NumPy 1 has no `bool`.
    name = "bool_" if name == "bool" and library is np else name
    if not hasattr(library, name):
        raise ValueError(f"{library.__name__} has no type for {ort_type}")
    return getattr(library, name)


class TypeHelper:
    """Each takes a type such as `tensor(float)`."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        """Give NumPy's scalar type."""
        return _element(ort_type, np)

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """Give PyTorch's type."""
        return _element(ort_type, import_module("torch"))
