"""Operators on quantised tensors.

Weights keep to seven bits, since ONNX Runtime's sums saturate on AVX2 otherwise. A rounded result
may be one step off.
"""

from typing import Any

from ..form import BOOL, E4M3, F16, F32, I8, I16, I32, I64, U8, U16, Call, Operand, Type
from ..registry import Calls, recipe
from .products import CONVOLUTIONS, EXPERTS, MATRICES, SMALL, both_ways

IMAGE = (1, 64, 56, 56)
BYTES = (U8, I8)
SEVEN_BITS = (-64, 64)
SCALES = (0.01, 0.02)


def grid(t: Type, scale: float = 0.05) -> tuple[Operand, Operand]:
    """Give a scale and a zero point."""
    return F32.of(scale), t.of(0 if t.is_float else 3 if t.name[0] == "i" else 50)


def weights(*shape: int) -> Operand:
    """Make symmetric weights."""
    return I8(*shape, within=SEVEN_BITS)


def grids(t: Type) -> dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]]:
    """Give the shapes of a tensor and of its scales, and the attributes that relate them."""
    ways: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
        "per-tensor": (IMAGE, (), {}),
        "per-channel": (IMAGE, (64,), {"axis": 1}),
        "last-axis": ((256, 768), (768,), {"axis": 1}),
    }
    blocked = {"blocked": ((256, 768), (256, 24), {"axis": 1, "block_size": 32})}
    return ways if t == I32 else ways | blocked


@recipe("QuantizeLinear ms.QuantizeLinear", [U8, I8, U16, I16, E4M3])
def _(t: Type) -> Calls:
    for real in (F32, F16):
        for label, (shape, scales, attributes) in grids(t).items():
            point = t(*scales, within=(0, 0 if t.is_float else 9)).constant()
            operands = real(*shape), real(*scales, within=SCALES).constant(), point
            slack = 16 if t.is_float else 1
            yield Call(f"from {real.name} {label}", *operands, slack=slack, **attributes)


@recipe("DequantizeLinear ms.DequantizeLinear", [U8, I8, U16, I16, I32, E4M3])
def _(t: Type) -> Calls:
    for real in (F32, F16):
        for label, (shape, scales, attributes) in grids(t).items():
            point = None if t in (I32, E4M3) else t(*scales, within=(0, 9)).constant()
            operands = t(*shape), real(*scales, within=SCALES).constant(), point
            yield Call(f"to {real.name} {label}", *operands, **attributes)


@recipe("DynamicQuantizeLinear", [F32])
def _(t: Type) -> Calls:
    yield Call("", t(2, 128, 768), outputs=3)


@recipe("MatMulInteger", BYTES)
def _(t: Type) -> Calls:
    for name, (left, right) in MATRICES.items():
        for label, b in both_ways(name, weights(*right)):
            yield Call(label, t(*left), b, grid(t)[1].computed())
    for label, b in both_ways("by u8", U8(256, 256)):
        yield Call(label, t(256, 256), b, grid(t)[1], grid(U8)[1])


@recipe("QLinearMatMul", BYTES)
def _(t: Type) -> Calls:
    for name in ("square", "one-row", "heads"):
        left, right = MATRICES[name]
        for label, b in both_ways(name, weights(*right)):
            yield Call(label, t(*left), *grid(t), b, F32.of(0.01), I8.of(0), *grid(t, 1), slack=1)


@recipe("ConvInteger", BYTES)
def _(t: Type) -> Calls:
    for label, (image, filters, attributes) in CONVOLUTIONS.items():
        points = grid(t)[1].computed(), grid(t)[1]
        yield Call(label, t(*image), t(*filters).constant(), *points, **attributes)


@recipe("QLinearConv", BYTES)
def _(t: Type) -> Calls:
    for label, (image, filters, attributes) in CONVOLUTIONS.items():
        scales = F32(filters[0], within=SCALES).constant()
        w = weights(*filters).constant(), scales, I8.of([0] * filters[0])
        operands = t(*image), *grid(t), *w, *grid(t, 1), I32(filters[0]).constant()
        yield Call(label, *operands, slack=1, **attributes)


@recipe("ms.QLinearConv", BYTES)
def _(t: Type) -> Calls:
    for label in ("1d", "2d", "2d pointwise", "2d stem", "2d depthwise"):
        (batch, channels, *sizes), filters, attributes = CONVOLUTIONS[label]
        w = weights(*filters).constant(), F32.of(0.01), I8.of(0)
        operands = t(batch, *sizes, channels), *grid(t), *w, *grid(t, 1), I32(filters[0]).constant()
        yield Call(label, *operands, channels_last=1, slack=1, **attributes)


@recipe("ms.MatMulInteger16", [I16])
def _(t: Type) -> Calls:
    for name in ("square", "one-row"):
        left, right = MATRICES[name]
        for label, b in both_ways(name, t(*right)):
            yield Call(label, t(*left), b)


@recipe("ms.DynamicQuantizeLSTM", [F32])
def _(t: Type) -> Calls:
    for label, steps, batch in (("one", 100, 1), ("batch", 25, 16)):
        w, points = weights(1, 128, 512).constant(), (F32.of([0.001]), I8.of([0]))
        x, bias = t(steps, batch, 128), t(1, 1024, within=SMALL).constant()
        operands = x, w, w, bias, None, None, None, None, *points, *points
        # ONNX Runtime quantises a batch's rows together or apart, by its number of threads.
        yield Call(label, *operands, hidden_size=128, outputs=2, slack=0.01 * (batch > 1))


@recipe("ms.DynamicQuantizeMatMul", [F32])
def _(t: Type) -> Calls:
    for rows in (1, 128):
        w = weights(384, 768).constant(), F32(768, within=SCALES).constant()
        yield Call(f"{rows}-row", t(rows, 384), *w)


@recipe("ms.MatMulIntegerToFloat", BYTES)
def _(t: Type) -> Calls:
    scales = F32.of(0.05).computed(), F32(768, within=SCALES).constant()
    yield Call("", t(128, 384), weights(384, 768).constant(), *scales, grid(t)[1].computed())


@recipe("ms.QGemm", BYTES)
def _(t: Type) -> Calls:
    w = weights(1000, 512).constant(), F32.of(0.01), I8.of(0), I32(1000).constant()
    for rows in (1, 64):
        yield Call(f"{rows}-row", t(rows, 512), *grid(t), *w, *grid(t, 1), transB=1, slack=1)


@recipe("ms.MatMulNBits", [F32, F16])
def _(t: Type) -> Calls:
    for bits in (4, 8):
        packed = U8(768, 24, 4 * bits, within=(0, 256)).constant()
        scales = t(768 * 24, within=SCALES).constant()
        for rows in (1, 64):
            sizes: dict[str, Any] = {"K": 768, "N": 768, "bits": bits, "block_size": 32}
            yield Call(f"{bits}-bit {rows}-row", t(rows, 768), packed, scales, **sizes)


@recipe("ms.QMoE", [F32, F16])
def _(t: Type) -> Calls:
    # With blocks of 8-bit weights, ONNX Runtime rounds the inputs at every accuracy level.
    for label, bits, blocks in (("4-bit blocks", 4, [8]), ("4-bit", 4, []), ("8-bit", 8, [])):
        layers: list[Operand | None] = []
        for outputs in (512, 256):
            packed = U8(8, outputs, 32 * bits, within=(0, 256)).constant()
            scales = t(8, outputs, *blocks, within=(0.1 / 2**bits, 0.2 / 2**bits)).constant()
            layers += [packed, scales, None]
        settings = EXPERTS | {"expert_weight_bits": bits} | ({"block_size": 32} if blocks else {})
        for rows in (1, 64):
            yield Call(f"{label} {rows}-row", t(rows, 256), t(rows, 8), *layers, **settings)


@recipe("ms.MatMulBnb4", [F32])
def _(t: Type) -> Calls:
    packed = U8(768 * 384, within=(0, 256)).constant()
    scales = t(768 * 12, within=SCALES).constant()
    for kind, name in enumerate(("fp4", "nf4")):
        for rows in (1, 64):
            sizes: dict[str, Any] = {"K": 768, "N": 768, "block_size": 64, "quant_type": kind}
            yield Call(f"{name} {rows}-row", t(rows, 768), packed, scales, **sizes)


@recipe("ms.GatherBlockQuantized", [F32, F16])
def _(t: Type) -> Calls:
    indices, scales = I64(2, 256, within=(0, 2000)), t(2000, 12, within=SCALES).constant()
    for bits in (4, 8):
        table = U8(2000, 48 * bits, within=(0, 256)).constant()
        yield Call(f"{bits}-bit", table, indices, scales, bits=bits, block_size=32)


@recipe("ms.QEmbedLayerNormalization", [U8])
def _(t: Type) -> Calls:
    tables = [t(*shape).constant() for shape in ((2000, 384), (256, 384), (2, 384), [384], [384])]
    ids, (scale, point) = (I32(2, 256, within=(0, 2000)), I32(2, 256, within=(0, 2))), grid(t)
    yield Call("", *ids, *tables, None, *[scale] * 5, *[point] * 5, outputs=2)


@recipe("ms.QAttention", [U8])
def _(t: Type) -> Calls:
    w = weights(256, 768).constant(), F32(768).constant(), F32.of(0.01), F32.of(0.002)
    yield Call("", t(1, 128, 256), *w, None, grid(t)[1], I8.of(0), num_heads=4)


@recipe("ms.QLinearAdd ms.QLinearMul", BYTES)
def _(t: Type) -> Calls:
    for label, shape in (("same", IMAGE), ("by-channel", (64, 1, 1)), ("by-scalar", ())):
        operands = t(*IMAGE), *grid(t), t(*shape), *grid(t, 0.03), *grid(t, 0.11)
        yield Call(label, *operands, slack=1)


@recipe("ms.QLinearLeakyRelu ms.QLinearSigmoid", BYTES)
def _(t: Type) -> Calls:
    yield Call("", t(*IMAGE), *grid(t), *grid(t, 0.01), slack=1)


@recipe("ms.QLinearSoftmax", BYTES)
def _(t: Type) -> Calls:
    result = F32.of(1 / 256), t.of(0 if t == U8 else -128)
    yield Call("", t(12, 128, 128), *grid(t), *result, axis=-1, opset=13, slack=1)


@recipe("ms.QLinearAveragePool", BYTES)
def _(t: Type) -> Calls:
    window: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield Call("", t(*IMAGE), *grid(t), *grid(t, 0.04), slack=1, **window)


@recipe("ms.QLinearGlobalAveragePool", BYTES)
def _(t: Type) -> Calls:
    for last in (0, 1):
        x = t(2, 7, 7, 2048) if last else t(2, 2048, 7, 7)
        yield Call("nhwc" * last, x, *grid(t), *grid(t, 0.02), channels_last=last, slack=1)


@recipe("ms.NhwcMaxPool", BYTES)
def _(t: Type) -> Calls:
    yield Call("", t(1, 112, 112, 64), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


@recipe("ms.QLinearConcat", BYTES)
def _(t: Type) -> Calls:
    part = t(1, 32, 56, 56)
    yield Call("", *grid(t), part, *grid(t), part, *grid(t, 0.03), axis=1, slack=1)


@recipe("ms.QLinearWhere", BYTES)
def _(t: Type) -> Calls:
    yield Call("", BOOL(*IMAGE), t(*IMAGE), *grid(t), t(*IMAGE), *grid(t, 0.03), *grid(t), slack=1)
