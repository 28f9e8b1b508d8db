"""A model with its inputs, and how it is written to a folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Settings = dict[str, Any]

RANDOM = np.random.default_rng(1)
IR_VERSION = 10
MICROSOFT = "com.microsoft"
# Sums of random numbers cancel, so small results carry the rounding of large terms.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-5}


def real(*shape: int) -> Array:
    """Draw normal numbers."""
    return np.asarray(RANDOM.standard_normal(shape), np.float32)


def positive(*shape: int) -> Array:
    """Draw numbers around one."""
    return np.asarray(RANDOM.uniform(0.5, 1.5, shape), np.float32)


def whole(dtype: DTypeLike, low: int, high: int, *shape: int) -> Array:
    """Draw integers from `low` up to, but not including, `high`."""
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def ints(*values: int) -> Array:
    """Make an int64 vector."""
    return np.array(values, np.int64)


def f32(value: float) -> Array:
    """Make a float32 scalar."""
    return np.array(value, np.float32)


@dataclass
class Case:
    """A model whose inputs declare their sizes, and a value for each input."""

    name: str
    model: onnx.ModelProto
    inputs: dict[str, Array]
    # The form that ONNX Runtime is given. It refuses some models whose sizes are fixed.
    judged_as: str = "fixed"
    # The answers, where ONNX Runtime has no kernel for the model.
    outputs: list[Array] | None = None
    # The inputs that keep their sizes in every form, because Pumice must know them at load.
    always_sized: tuple[str, ...] = ()

    def answers(self) -> list[Array]:
        """Give the expected outputs."""
        if self.outputs is not None:
            return self.outputs
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        model = self._declared(self.judged_as).SerializeToString()
        return list(onnxruntime.InferenceSession(model, options).run(None, self.inputs))

    def write(self, folder: Path) -> None:
        """Write the model with fixed sizes, open sizes, no ranks, and constant parameters."""
        forms = {form: self._declared(form) for form in ("fixed", "open", "unranked", "constant")}
        outputs = self.answers()
        for form, model in forms.items():
            data = folder / form / "test_data_set_0"
            data.mkdir(parents=True)
            onnx.save(model, data.parent / "model.onnx")
            (data.parent / "data.json").write_text(json.dumps(TOLERANCE))
            inputs = [self.inputs[port.name] for port in model.graph.input]
            for kind, arrays in (("input", inputs), ("output", outputs)):
                for at, array in enumerate(arrays):
                    onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{at}.pb")

    def _declared(self, form: str) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.input[:]
        for at, (name, array) in enumerate(self.inputs.items()):
            if form == "constant" and at > 0:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            # Lists of sizes and axes keep their lengths, as they do in exported models.
            is_list = array.dtype == np.int64 and array.ndim <= 1
            shapes = {"open": [None] * array.ndim, "unranked": None}
            is_sized = is_list or name in self.always_sized
            shape = array.shape if is_sized else shapes.get(form, array.shape)
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return model


def node(
    operator: str,
    version: int,
    *inputs: Array | None,
    outputs: int | list[str] = 1,
    **attributes: Any,
) -> Case:
    """Make a case of one node. `None` skips an input, and an empty name skips an output."""
    domain, _, name = operator.rpartition(".")
    names = ["" if array is None else f"x{at}" for at, array in enumerate(inputs)]
    results = [f"y{at}" for at in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        name,
        inputs=[],
        outputs=[onnx.ValueInfoProto(name=result) for result in results if result],
    )
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 17} | {domain: version}).items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    given = {name: array for name, array in zip(names, inputs, strict=True) if array is not None}
    return Case(f"{operator}-{version}", model, given)


def text(name: str, opset: int, source: str, **inputs: Array) -> Case:
    """Make a case of a graph, and any functions after it, in ONNX's text syntax."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    return Case(name, onnx.parser.parse_model(f"{header} main {source}"), inputs)
