"""Holds Pumice's sessions and outputs against ONNX Runtime's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pumice
import pumice.errors
from onnxruntime.capi import onnxruntime_pybind11_state

Feed = Mapping[str, Any]

# Absolute and relative. Sums may be taken in another order, and nothing else may differ.
TOLERANCES = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-12}


def errors_of(ort: Any) -> Any:
    """Give the module that has a runtime's exceptions."""
    return pumice.errors if ort is pumice else onnxruntime_pybind11_state


def open_session(ort: Any, model: onnx.ModelProto, **attributes: Any) -> Any:
    """Open a session of either module on one thread, with these attributes of its options."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    for name, value in attributes.items():
        setattr(options, name, value)
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def assert_same(actual: Any, expected: Any, tolerance: float | None = None) -> None:
    """Check the Python types, element types, shapes, keys and values, at every depth."""
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(pair[0], pair[1], tolerance)
    elif isinstance(expected, dict):
        assert_same(list(actual), list(expected))
        assert_same(list(actual.values()), list(expected.values()), tolerance)
    elif isinstance(expected, float):
        bound = tolerance or TOLERANCES["float32"]
        np.testing.assert_allclose(actual, expected, rtol=bound, atol=bound)
    elif not isinstance(expected, np.ndarray):
        assert actual == expected
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            bound = tolerance or TOLERANCES[expected.dtype.name]
            np.testing.assert_allclose(actual, expected, rtol=bound, atol=bound)
        else:
            assert actual.tolist() == expected.tolist()


def assert_agree(model: onnx.ModelProto, *feeds: Feed, tolerance: float | None = None) -> None:
    """Check that one session of each runtime gives the same outputs for each feed in turn."""
    theirs, ours = open_session(onnxruntime, model), open_session(pumice, model)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed), tolerance)
