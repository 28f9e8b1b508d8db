"""From a seed to a folder in ONNX's test layout."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tests.models.layout import Array, Tensors, write_tensors

from .graph import Graph, UnfitError, agree, make_model, run
from .layers import LAYERS

# ONNX Runtime's answer for an f16 file counts where it is this near to its answer for the f32 twin.
# Elsewhere it has rounded between two nodes, which ONNX allows but does not ask for.
TWINS = 6e-4


def data_set(g: Graph, shape: list[int], kind: str) -> Array:
    """Draw an input: `plain`, `large` enough that f16 cannot hold its squares, or `spoilt`."""
    array = g.weights(*shape, scale=400 if kind == "large" else 1)
    if kind == "spoilt":
        for _ in range(g.between(1, 2)):
            array.flat[g.random.integers(array.size)] = g.pick(np.nan, np.inf, -np.inf)
    return array


def grow(seed: int) -> Graph:
    """Grow a graph with two inputs, each of which has several shapes."""
    g = Graph(np.random.default_rng(seed))
    channels = g.pick(1, 3, 8, 16, 24)
    declared: list[int | str] = g.pick(
        ["n", channels, "h", "w"],
        ["n", channels, "h", "w"],
        ["n", channels, "h", 8],
        ["n", "h", channels],
        ["n", channels, "w"],
    )
    kinds = ["plain", "plain", g.pick("plain", "large"), g.pick("plain", "spoilt")]
    sizes = [{"n": g.between(1, 2), "h": g.between(3, 20), "w": g.between(3, 20)} for _ in kinds]
    if g.between(0, 2) == 0:
        sizes[1][g.pick("n", "n", "h")] = 0
    shapes = [[size[d] if isinstance(d, str) else d for d in declared] for size in sizes]
    for _ in range(2):
        g.add_input(declared, [data_set(g, *pair) for pair in zip(shapes, kinds, strict=True)])
    length = g.between(2, 12)
    for _ in range(5 * length):
        floats = [value for value in g.values if value.dtype == np.float32]
        with contextlib.suppress(UnfitError):
            g.pick(*LAYERS)(g, g.pick(floats[-1], floats[-1], g.pick(*floats)))
        if len(g.proto.node) >= length:
            break
    return g


def halve(graph: onnx.GraphProto) -> None:
    """Turn a graph's f32 into f16, except for the scales of a resize."""
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in scales:
            half = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = TensorProto.FLOAT16
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        halve(attribute.g)


def write(
    folder: Path, model: onnx.ModelProto, inputs: list[Tensors], outputs: list[Tensors]
) -> None:
    """Write a model that has only these outputs."""
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs[0])
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for at, pair in enumerate(zip(inputs, outputs, strict=True)):
        for kind, tensors in zip(("input", "output"), pair, strict=True):
            write_tensors(folder / f"test_data_set_{at}", kind, tensors)


def write_cases(seed: int, out: Path) -> None:
    """Write a seed's graph under `f32`, and its twin under `f16` if ONNX Runtime can judge that."""
    g = grow(seed)
    model, used = make_model(g.proto), {name for node in g.proto.node for name in node.input}
    # An output cannot be fused away, so few inner values are outputs.
    ends = [x for x in g.values[len(g.inputs) :] if x.name not in used or g.between(0, 9) == 0]
    if not ends:
        return
    sets = range(0, len(ends[0].runs), 3)
    inputs, exact = ([{x.name: x.runs[at] for x in all} for at in sets] for all in (g.inputs, ends))
    write(out / "f32" / str(seed), model, inputs, exact)

    halve(model.graph)
    inputs = [{name: x.astype(np.float16) for name, x in given.items()} for given in inputs]
    with contextlib.suppress(UnfitError):
        found = [dict(zip(exact[0], arrays, strict=True)) for arrays in run(model, inputs)]
        pairs = list(zip(found, exact, strict=True))
        sound = [name for name in exact[0] if all(agree(f[name], e[name], TWINS) for f, e in pairs)]
        if sound:
            outputs = [{name: arrays[name] for name in sound} for arrays in found]
            write(out / "f16" / str(seed), model, inputs, outputs)
