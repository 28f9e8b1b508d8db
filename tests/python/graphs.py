"""Small models, from ONNX's text syntax or from one node and its inputs."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, parser, shape_inference

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
OPSETS = {"": 21, ML: 3, MICROSOFT: 1}
IR_VERSION = 10


def parse(graph: str) -> onnx.ModelProto:
    """Make a model of a graph's text, less its name."""
    imports = ", ".join(f'"{domain}": {OPSETS[domain]}' for domain in OPSETS if domain in graph)
    return parser.parse_model(
        f"<ir_version: {IR_VERSION}, opset_import: [{imports}]> model {graph}"
    )


def text(values: Any) -> Any:
    """Make an array of strings."""
    return np.array(values, object)


def f32(values: Any) -> Any:
    """Make an array of f32."""
    return np.array(values, np.float32)


def i64(values: Any) -> Any:
    """Make an array of i64."""
    return np.array(values, np.int64)


def type_of(value: Any, *, is_dynamic: bool) -> onnx.TypeProto:
    """Describe an array, or a dictionary as a map. A dynamic shape has only a rank."""
    if isinstance(value, dict):
        kinds = {str: onnx.TensorProto.STRING, int: onnx.TensorProto.INT64}
        kinds[float] = onnx.TensorProto.FLOAT
        key, item = (kinds[type(part)] for part in next(iter(value.items())))
        return helper.make_map_type_proto(key, helper.make_tensor_type_proto(item, []))
    shape = [None] * value.ndim if is_dynamic else value.shape
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Node:
    """A node with its inputs' values. `operator` is a name, or a name and an opset: `Scaler-1`."""

    def __init__(self, operator: str, /, *inputs: Any, outputs: int = 1, **attributes: Any) -> None:
        name, _, version = operator.partition("-")
        domain = next((known for known in ("", ML) if onnx.defs.has(name, known)), MICROSOFT)
        self.opsets = {"": OPSETS[""], domain: int(version or OPSETS[domain])}
        self.feed = {f"x{at}": value for at, value in enumerate(inputs)}
        tensors = {
            key: onnx.numpy_helper.from_array(value)
            for key, value in attributes.items()
            if isinstance(value, np.ndarray)
        }
        names = [f"y{at}" for at in range(outputs)]
        self.proto = helper.make_node(name, list(self.feed), names, domain=domain)
        given = (attributes | tensors).items()
        self.proto.attribute.extend(helper.make_attribute(*pair) for pair in given if pair[1] != [])

    def model(self, *, is_dynamic: bool = False) -> onnx.ModelProto:
        """Wrap the node. Its outputs have the types that ONNX infers, without their shapes."""
        inputs = [
            helper.make_value_info(name, type_of(value, is_dynamic=is_dynamic))
            for name, value in self.feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.proto.output]
        model = helper.make_model(
            helper.make_graph([self.proto], "node", inputs, outputs),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in self.opsets.items()],
        )
        model = shape_inference.infer_shapes(model)
        for output in model.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        return model
