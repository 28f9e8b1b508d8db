"""Small models that let a test choose how long a run takes and how much it gives."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
STRING = TensorProto.STRING
port, node = helper.make_tensor_value_info, helper.make_node

ECHOED = ("BOOL", "UINT8", "INT8", "INT32", "INT64", "UINT64", "FLOAT16", "FLOAT", "DOUBLE")


def model(graph: onnx.GraphProto) -> onnx.ModelProto:
    """Wrap a graph."""
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def double() -> onnx.ModelProto:
    """Give y = x + x, for a vector of any length."""
    inputs, outputs = [port("x", FLOAT, ["n"])], [port("y", FLOAT, ["n"])]
    return model(helper.make_graph([node("Add", ["x", "x"], ["y"])], "double", inputs, outputs))


def echo() -> onnx.ModelProto:
    """Give back a tensor of any rank in each of the `ECHOED` types."""
    types = {name: TensorProto.DataType.Value(name) for name in ECHOED}
    nodes = [node("Identity", [name], [f"{name}_out"]) for name in types]
    inputs = [port(name, code, None) for name, code in types.items()]
    outputs = [port(f"{name}_out", code, None) for name, code in types.items()]
    return model(helper.make_graph(nodes, "echo", inputs, outputs))


def count() -> onnx.ModelProto:
    """Count to n in a loop, which for a large n never ends."""
    one = numpy_helper.from_array(np.array(1, np.float32), "one")
    zero = numpy_helper.from_array(np.array(0, np.float32), "zero")
    body = helper.make_graph(
        [node("Add", ["sum", "one"], ["next"]), node("Identity", ["go"], ["go_on"])],
        "body",
        [port("turn", INT64, []), port("go", BOOL, []), port("sum", FLOAT, [])],
        [port("go_on", BOOL, []), port("next", FLOAT, [])],
    )
    loop = node("Loop", ["n", "", "zero"], ["y"], body=body)
    inputs, outputs = [port("n", INT64, [])], [port("y", FLOAT, [])]
    return model(helper.make_graph([loop], "count", inputs, outputs, [one, zero]))


def zeros() -> onnx.ModelProto:
    """Give n[0] zeros."""
    fill = node("ConstantOfShape", ["n"], ["y"])
    inputs, outputs = [port("n", INT64, [1])], [port("y", FLOAT, [None])]
    return model(helper.make_graph([fill], "zeros", inputs, outputs))


def dense(mebibytes: int, seed: int = 0) -> onnx.ModelProto:
    """Multiply a row of 512 by seeded weights of this size."""
    weights = np.random.default_rng(seed).standard_normal((512, 512 * mebibytes), np.float32)
    inputs, outputs = [port("x", FLOAT, [1, 512])], [port("y", FLOAT, [1, None])]
    product, constants = node("MatMul", ["x", "w"], ["y"]), [numpy_helper.from_array(weights, "w")]
    return model(helper.make_graph([product], "dense", inputs, outputs, constants))


def correlate() -> onnx.ModelProto:
    """Slide one signal along another, in one step whose time is the product of their lengths."""
    inputs = [port("signal", FLOAT, [1, 1, "n"]), port("pattern", FLOAT, [1, 1, "m"])]
    conv, outputs = node("Conv", ["signal", "pattern"], ["y"]), [port("y", FLOAT, [1, 1, None])]
    return model(helper.make_graph([conv], "correlate", inputs, outputs))


def chain(length: int) -> onnx.ModelProto:
    """Take so many softmaxes in a row, which takes long to load."""
    nodes = [node("Softmax", [f"x{at}"], [f"x{at + 1}"]) for at in range(length)]
    inputs, outputs = [port("x0", FLOAT, [2])], [port(f"x{length}", FLOAT, [2])]
    return model(helper.make_graph(nodes, "chain", inputs, outputs))


def scale(factor: int) -> onnx.ModelProto:
    """Multiply 512 numbers by as many weights, which are all `factor`."""
    weights = numpy_helper.from_array(np.full(512, factor, np.float32), "w")
    inputs, outputs = [port("x", FLOAT, [512])], [port("y", FLOAT, [512])]
    product = node("Mul", ["x", "w"], ["y"])
    return model(helper.make_graph([product], "scale", inputs, outputs, [weights]))


def count_and_double() -> onnx.ModelProto:
    """Count to n as `y`, and beside that give `twice` as x + x."""
    both = count()
    both.graph.node.append(node("Add", ["x", "x"], ["twice"]))
    both.graph.input.append(port("x", FLOAT, [1]))
    both.graph.output.append(port("twice", FLOAT, [1]))
    return both


def identity(declared: onnx.TypeProto) -> onnx.ModelProto:
    """Give y = x, for a value of any type."""
    x, y = (helper.make_value_info(name, declared) for name in "xy")
    return model(helper.make_graph([node("Identity", ["x"], ["y"])], "identity", [x], [y]))


def words() -> onnx.ModelProto:
    """Give back strings of any rank."""
    return identity(helper.make_tensor_type_proto(STRING, None))


def maybe() -> onnx.ModelProto:
    """Give back an optional vector."""
    return identity(helper.make_optional_type_proto(helper.make_tensor_type_proto(FLOAT, ["n"])))


def sequence(element: int) -> onnx.ModelProto:
    """Give back a sequence of vectors."""
    return identity(helper.make_sequence_type_proto(helper.make_tensor_type_proto(element, ["n"])))


def repeat() -> onnx.ModelProto:
    """Give one string 100,000 times."""
    times = numpy_helper.from_array(np.array([100_000]), "times")
    inputs, outputs = [port("x", STRING, [1])], [port("y", STRING, [None])]
    expand = node("Expand", ["x", "times"], ["y"])
    return model(helper.make_graph([expand], "repeat", inputs, outputs, [times]))


def lookup() -> onnx.ModelProto:
    """Give the values that a map has for a, b and c."""
    declared = helper.make_map_type_proto(STRING, helper.make_tensor_type_proto(FLOAT, []))
    pick = node("DictVectorizer", ["x"], ["y"], domain="ai.onnx.ml", string_vocabulary=list("abc"))
    inputs, outputs = [helper.make_value_info("x", declared)], [port("y", FLOAT, [1, 3])]
    whole = model(helper.make_graph([pick], "lookup", inputs, outputs))
    whole.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return whole


def fill(folder: Path) -> Path:
    """Make a folder of `double`, `echo`, `count` and `zeros`."""
    folder.mkdir()
    for make in (double, echo, count, zeros):
        onnx.save(make(), folder / f"{make.__name__}.onnx")
    return folder
