"""A graph that grows node by node, with ONNX Runtime's value of each tensor on every data set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.models.layout import Array, Tensors

T = TypeVar("T")

OPSETS = {"": 23, "com.microsoft": 1}
# Some twenty times the rounding of one f32 operation.
NOISE = 3e-6
# How far that noise may have grown, as a share of a tensor's largest value.
STABLE = 1e-4
# These can cancel, so their rounding goes by the largest value and not by each element.
SUMS = re.compile(
    "Conv|MatMul|Attention|Normalization|Average|Mean|Sum|Resize|GridSample|LSTM|GRU|DFT"
    "|Erf|Tanh|Sigmoid|Log|Sin|Cos|Soft|Mish|Elu|Selu|Celu|Gelu"
)


class UnfitError(Exception):
    """A node has no one right answer here, or ONNX Runtime does not give it."""


@dataclass
class Value:
    """A tensor. `runs` has each data set three times: exact, and under noise of either sign."""

    name: str
    runs: list[Array]

    @property
    def rank(self) -> int:
        """The number of axes."""
        return self.runs[0].ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self.runs[0].dtype

    def size(self, axis: int) -> int:
        """Give the size of an axis, which must be the same in every data set."""
        require(self.rank > 0)
        sizes = {run.shape[axis] for run in self.runs}
        require(len(sizes) == 1 and 0 not in sizes)
        return int(sizes.pop())

    def finite(self) -> "Value":
        """Give this tensor, which must hold no NaN and no infinity."""
        require(all(np.isfinite(run).all() for run in self.runs))
        return self

    def filled(self) -> "Value":
        """Give this tensor, which must not be empty."""
        require(all(run.size for run in self.runs))
        return self


Operand = Value | Array | None


def require(condition: object) -> None:
    """Give up the node that is being made, unless `condition` holds."""
    if not condition:
        raise UnfitError


def run(model: onnx.ModelProto, data_sets: Sequence[Tensors]) -> list[list[Array]]:
    """Give ONNX Runtime's outputs for each data set, with nothing fused."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return [session.run(None, inputs) for inputs in data_sets]
    # Its errors have no base class of their own.
    except Exception as error:
        raise UnfitError from error


def largest(array: Array) -> float:
    """Give the largest finite magnitude."""
    return float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))


def agree(found: Array, expected: Array, share: float) -> bool:
    """Say whether floats are within a `share` of the largest, and all else is equal."""
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    wide = found.astype(np.float64), expected.astype(np.float64)
    return np.allclose(*wide, rtol=0, atol=share * largest(expected), equal_nan=True)


def make_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    """Wrap a graph."""
    opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


def port(name: str, array: Array, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    """Declare an input with the type of `array`."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


class Graph:
    """Nodes of f32, whose inputs and weights f16 holds exactly, so that it has a twin in f16."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.proto = onnx.GraphProto(name="random")
        self.inputs: list[Value] = []
        self.values: list[Value] = []

    def pick(self, *choices: T) -> T:
        """Draw one of the choices."""
        return choices[self.random.integers(len(choices))]

    def between(self, low: int, high: int) -> int:
        """Draw an integer, with both ends included."""
        return int(self.random.integers(low, high + 1))

    def weights(self, *shape: int, scale: float = 1) -> Array:
        """Draw normal numbers."""
        return np.asarray(self.random.standard_normal(shape) * scale, np.float16).astype("f")

    def add_input(self, shape: Sequence[int | str], data_sets: list[Array]) -> None:
        """Add an input, with its value in each data set."""
        value = Value(f"x{len(self.inputs)}", [array for array in data_sets for _ in range(3)])
        self.proto.input.append(port(value.name, data_sets[0], shape))
        self.inputs.append(value)
        self.values.append(value)

    def node(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """Add a node with one output."""
        return self.nodes(operator, 1, *operands, **attributes)[0]

    def nodes(
        self,
        operator: str,
        outputs: int,
        *operands: Operand,
        captured: Value | None = None,
        **attributes: Any,
    ) -> list[Value]:
        """Add a node, unless ONNX Runtime refuses it or rounding could change its answer.

        `captured` is a tensor that its subgraphs read.
        """
        label, (domain, _, name) = f"n{len(self.proto.node)}", operator.rpartition(".")
        names, computed, constants = [], {captured.name: captured} if captured else {}, []
        for at, operand in enumerate(operands):
            if isinstance(operand, Value):
                names.append(operand.name)
                computed[operand.name] = operand
            elif operand is None:
                names.append("")
            else:
                names.append(f"{label}_constant{at}")
                constants.append(numpy_helper.from_array(operand, names[-1]))
        results = [f"{label}_{at}" for at in range(outputs)]
        node = helper.make_node(name, names, results, label, domain=domain, **attributes)

        ports = [port(key, x.runs[0], [None] * x.rank) for key, x in computed.items()]
        untyped = [onnx.ValueInfoProto(name=result) for result in results]
        alone = make_model(helper.make_graph([node], label, ports, untyped, constants))
        count = len(self.inputs[0].runs)
        found = run(
            alone, [{key: x.runs[at] for key, x in computed.items()} for at in range(count)]
        )
        made = [
            Value(result, self._disturbed(name, list(runs)))
            for result, runs in zip(results, zip(*found, strict=True), strict=True)
        ]
        self.proto.node.append(node)
        self.proto.initializer.extend(constants)
        self.values += made
        return made

    def _disturbed(self, operator: str, runs: list[Array]) -> list[Array]:
        require(len({array.ndim for array in runs}) == 1)
        for at in range(0, len(runs), 3):
            exact = runs[at]
            require(exact.size <= 1 << 17 and largest(exact) < 1e15)
            require(all(agree(noisy, exact, STABLE) for noisy in runs[at + 1 : at + 3]))
            if exact.dtype.kind != "f":
                continue
            cancels = SUMS.search(operator)
            size = largest(exact) if cancels else np.nan_to_num(exact, posinf=0, neginf=0)
            noise = self.random.choice([-NOISE, NOISE], exact.shape) * size
            runs[at + 1] = np.asarray(runs[at + 1] + noise, exact.dtype)
            runs[at + 2] = np.asarray(runs[at + 2] - noise, exact.dtype)
        return runs
