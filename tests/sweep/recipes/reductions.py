"""Operators that take statistics along axes, or pick elements by their values."""

from ..form import BOOL, F16, F32, I64, Call, Operand, Type
from ..registry import Calls, recipe

# A shape, and one axis of it.
LINES = {
    "last": ((2, 128, 768), 2),
    "middle": ((8, 96, 256), 1),
    "first": ((256, 768), 0),
    "channels": ((1, 21, 96, 96), 1),
    "short-last": ((50000, 4), 1),
    "short-first": ((3, 65536), 0),
    "short-inner": ((64, 1024, 3), 1),
    "one-line": ((200000,), 0),
}
# A shape, and several axes of it.
BLOCKS = {
    "spatial": ((2, 512, 14, 14), (2, 3)),
    "all-but-channels": ((8, 32, 28, 28), (0, 2, 3)),
    "alternate": ((6, 8, 14, 14, 24), (1, 3)),
    "all": ((2, 128, 768), (0, 1, 2)),
}


def reductions(t: Type, within: tuple[float, float] | None) -> Calls:
    """Reduce each set of axes."""
    every = {label: (shape, (axis,)) for label, (shape, axis) in LINES.items()} | BLOCKS
    for label, (shape, axes) in every.items():
        yield Call(label, t(*shape, within=within), I64.of(axes), keepdims=len(axes) % 2)
    yield Call("transposed", t(8, 96, 256, within=within).transposed(2, 0, 1), I64.of([2]))


@recipe("ReduceMax ReduceMin ReduceMean")
def _(t: Type) -> Calls:
    yield from reductions(t, None)


@recipe("ReduceSum ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum")
def _(t: Type) -> Calls:
    yield from reductions(t, (0, 0.5) if t.is_float else (1, 9))


@recipe("ReduceLogSumExp")
def _(t: Type) -> Calls:
    # Of integers, ONNX Runtime truncates each power before it adds them up. That is exact only
    # where the terms are equal.
    yield from reductions(t, (1, 9) if t.is_float else (5, 6))


@recipe("ReduceProd")
def _(t: Type) -> Calls:
    yield from reductions(t, (0.999, 1.001) if t.is_float else (1, 2.00005))


@recipe("ArgMax ArgMin")
def _(t: Type) -> Calls:
    for label, (shape, axis) in LINES.items():
        yield Call(label, t(*shape), axis=axis)
    yield Call("last index", t(2, 128, 768), axis=2, select_last_index=1)


@recipe("Softmax LogSoftmax Hardmax LpNormalization")
def _(t: Type) -> Calls:
    for label, (shape, axis) in LINES.items():
        yield Call(label, t(*shape), axis=axis)
    yield Call("transposed", t(8, 96, 256).transposed(2, 0, 1), axis=2)


@recipe("CumSum CumProd")
def _(t: Type) -> Calls:
    within = (0.999, 1.001) if t.is_float else (1, 2.00005)
    for label, (shape, axis) in LINES.items():
        if (t, label) != (F16, "one-line"):
            yield Call(label, t(*shape, within=within), I64.of(axis))
    yield Call("backwards", t(256, 768, within=within), I64.of(1), exclusive=1, reverse=1)


@recipe("TopK")
def _(t: Type) -> Calls:
    for label, (shape, axis) in LINES.items():
        yield Call(label, t(*shape), I64.of([min(5, shape[axis] - 1)]), axis=axis, outputs=2)
    yield Call("one", t(256, 768), I64.of([1]), outputs=2)
    yield Call("hundreds", t(1, 100000), I64.of([300]), outputs=2)
    yield Call("sort", t(16, 1024), I64.of([1024]), largest=0, outputs=2)


@recipe("LayerNormalization")
def _(t: Type) -> Calls:
    for label, shape, axis in (
        ("last", (2, 128, 768), 2),
        ("short", (25000, 8), 1),
        ("image", (2, 32, 56, 56), 1),
    ):
        yield Call(label, t(*shape), *[t(*shape[axis:]).constant()] * 2, axis=axis)
    yield Call("transposed", t(1, 56, 56, 64).transposed(0, 2, 3, 1), t(64), t(64))
    yield Call("statistics", t(2, 128, 768), t(768), t(768), outputs=3)


@recipe("RMSNormalization SimplifiedLayerNormalization")
def _(t: Type) -> Calls:
    for label, shape in (("last", (2, 128, 768)), ("short", (25000, 8))):
        yield Call(label, t(*shape), t(shape[-1]).constant())


@recipe("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization")
def _(t: Type) -> Calls:
    yield Call("", t(2, 128, 768), t(2, 128, 768), t(768).constant(), t(768).constant())


@recipe("ms.GatedRMSNorm")
def _(t: Type) -> Calls:
    yield Call("", t(2, 128, 768), t(128).constant(), t(2, 128, 768))


IMAGES = {"1d": (2, 128, 800), "2d": (1, 64, 56, 56), "3d": (1, 16, 16, 28, 28)}
IMAGES |= {"tiny": (8, 512, 7, 7)}


def by_channel(t: Type, shape: tuple[int, ...], count: int) -> list[Operand]:
    """Make so many positive weights for each channel."""
    return [t(shape[1], within=(0.5, 2)).constant()] * count


@recipe("BatchNormalization")
def _(t: Type) -> Calls:
    for label, shape in (IMAGES | {"0d": (256, 768)}).items():
        yield Call(label, t(*shape), *by_channel(t, shape, 4))


@recipe("InstanceNormalization")
def _(t: Type) -> Calls:
    for label, shape in IMAGES.items():
        yield Call(label, t(*shape), *by_channel(t, shape, 2))


@recipe("GroupNormalization")
def _(t: Type) -> Calls:
    for label, shape in IMAGES.items():
        yield Call(label, t(*shape), *by_channel(t, shape, 2), num_groups=8)


@recipe("MeanVarianceNormalization")
def _(t: Type) -> Calls:
    yield Call("", t(8, 32, 28, 28))


@recipe("LRN")
def _(t: Type) -> Calls:
    yield Call("", t(1, 64, 56, 56), size=5)


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _(t: Type) -> Calls:
    for label, shape in IMAGES.items():
        yield Call(label, t(*shape))


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _(t: Type) -> Calls:
    yield Call("rows", t(256, 1000), I64(256, within=(0, 1000)), reduction="none")
    yield Call("image", t(1, 21, 96, 96, within=(-2, 0)), I64(1, 96, 96, within=(0, 21)))


@recipe("NonZero")
def _(t: Type) -> Calls:
    for label, shape in (("1d", (200000,)), ("2d", (448, 448)), ("4d", (1, 64, 56, 56))):
        yield Call(label, t(*shape, within=(0, 2)))
    if not t.is_float:
        yield Call("sparse", t(448, 448, within=(0, 1.01)))


@recipe("Compress", [F32, F16, I64, BOOL])
def _(t: Type) -> Calls:
    yield Call("flat", t(448, 448), BOOL(448 * 448))
    for axis in (0, 1):
        yield Call(f"axis {axis}", t(448, 448), BOOL(448), axis=axis)


@recipe("Unique")
def _(t: Type) -> Calls:
    yield Call("sorted", t(20000), outputs=4)
    yield Call("unsorted", t(20000), sorted=0, outputs=4)
    yield Call("rows", t(2000, 4), axis=0)


@recipe("NonMaxSuppression", [F32])
def _(t: Type) -> Calls:
    for label, classes, boxes, least in (("detector", 80, 2000, 0.99), ("dense", 1, 3000, 0)):
        settings = I64.of([300]), t.of([0.5]), t.of([least])
        scores = t(1, classes, boxes, within=(0, 1))
        yield Call(label, t(1, boxes, 4, within=(0, 640)), scores, *settings)


@recipe("Det")
def _(t: Type) -> Calls:
    yield Call("many", t(4096, 3, 3))
    yield Call("large", t(4, 64, 64, within=(-0.35, 0.35)))
