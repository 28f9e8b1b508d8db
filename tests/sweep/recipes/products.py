"""Matrix products, convolutions, attention, recurrent layers and Fourier transforms."""

from collections.abc import Iterator
from typing import Any

from ..form import BOOL, F32, I32, I64, Call, Operand, Type
from ..registry import Calls, recipe

SMALL = (-0.1, 0.1)
# The shapes of the left and the right matrices.
MATRICES = {
    "square": ((256, 256), (256, 256)),
    "tokens": ((1, 64, 384), (384, 768)),
    "one-row": ((1, 768), (768, 768)),
    "few-rows": ((4, 768), (768, 768)),
    "vector": ((768, 768), (768,)),
    "narrow": ((8192, 64), (64, 4)),
    "shallow": ((20000, 3), (3, 3)),
    "deep": ((8, 16384), (16384, 8)),
    "heads": ((12, 128, 64), (12, 64, 128)),
    "broadcast": ((64, 256), (4, 256, 196)),
    "tiny-batches": ((4096, 4, 4), (4096, 4, 4)),
}
# An input, its filters, and attributes.
CONVOLUTIONS: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
    "1d": ((1, 64, 1000), (64, 64, 5), {"pads": [2, 2]}),
    "1d dilated": ((1, 64, 1000), (64, 64, 3), {"dilations": [8]}),
    "1d waveform": ((1, 1, 16000), (128, 1, 10), {"strides": [5]}),
    "1d depthwise": ((1, 256, 400), (256, 1, 31), {"group": 256, "pads": [15, 15]}),
    "2d": ((1, 64, 28, 28), (64, 64, 3, 3), {"pads": [1] * 4}),
    "2d pointwise": ((1, 128, 28, 28), (128, 128, 1, 1), {}),
    "2d stem": ((1, 3, 112, 112), (32, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    "2d patches": ((1, 3, 112, 112), (192, 3, 16, 16), {"strides": [16, 16]}),
    "2d dilated": ((1, 64, 28, 28), (64, 64, 3, 3), {"dilations": [2, 2], "pads": [2] * 4}),
    "2d grouped": ((1, 128, 28, 28), (128, 4, 3, 3), {"group": 32, "pads": [1] * 4}),
    "2d depthwise": ((1, 64, 56, 56), (64, 1, 3, 3), {"group": 64, "pads": [1] * 4}),
    "2d multiplier": ((1, 32, 56, 56), (64, 1, 3, 3), {"group": 32, "pads": [1] * 4}),
    "2d one-filter": ((1, 32, 96, 96), (1, 32, 3, 3), {"pads": [1] * 4}),
    "2d blur": ((1, 3, 224, 224), (3, 1, 5, 5), {"group": 3, "pads": [2] * 4}),
    "3d": ((1, 16, 8, 20, 20), (16, 16, 3, 3, 3), {"pads": [1] * 6}),
    "3d depthwise": ((1, 32, 8, 20, 20), (32, 1, 3, 3, 3), {"group": 32, "pads": [1] * 6}),
}
# The attributes of a mixture of experts.
EXPERTS: dict[str, Any] = {
    "k": 2,
    "normalize_routing_weights": 1,
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
}


def factor(t: Type, *shape: int) -> Operand:
    """Make noise whose products sum to no great number."""
    return t(*shape, within=(-0.5, 0.5) if t.is_float else (0, 9))


def both_ways(label: str, weights: Operand) -> Iterator[tuple[str, Operand]]:
    """Give weights as a constant, and as an input."""
    yield f"{label} constant", weights.constant()
    yield f"{label} computed", weights


@recipe("MatMul")
def _(t: Type) -> Calls:
    for name, (left, right) in MATRICES.items():
        for label, b in both_ways(name, factor(t, *right)):
            yield Call(label, factor(t, *left), b)
    a = factor(t, 256, 256)
    yield Call("constant left", a.constant(), a)
    yield Call("transposed left", a.transposed(1, 0), a)
    yield Call("transposed right", a, a.transposed(1, 0))


@recipe("Gemm")
def _(t: Type) -> Calls:
    for rows in (1, 64):
        for label, b in both_ways(f"{rows}-row", factor(t, 1000, 512)):
            yield Call(label, factor(t, rows, 512), b, t(1000).constant(), transB=1)
    a = factor(t, 256, 256)
    yield Call("scaled", a, a, a, transA=1, alpha=0.5, beta=2.0)


@recipe("ms.FusedMatMul ms.TransposeMatMul")
def _(t: Type) -> Calls:
    yield Call("", factor(t, 12, 128, 64), factor(t, 12, 128, 64), transB=1, alpha=0.125)


@recipe("ms.FusedGemm")
def _(t: Type) -> Calls:
    yield Call("", t(64, 512), t(512, 512).constant(), t(512).constant(), activation="Relu")


@recipe("Einsum")
def _(t: Type) -> Calls:
    for equation, *shapes in (
        ("bhid,bhjd->bhij", (1, 12, 128, 64), (1, 12, 128, 64)),
        ("bqc,bchw->bqhw", (1, 50, 64), (1, 64, 48, 48)),
        ("ij,ij->i", (448, 448), (448, 448)),
        ("i,j->ij", (448,), (448,)),
        ("ijk->kj", (56, 56, 56)),
        ("bii->bi", (64, 56, 56)),
        ("ij,jk,kl->il", (128, 128), (128, 128), (128, 128)),
    ):
        yield Call(equation, *(factor(t, *shape) for shape in shapes), equation=equation)


@recipe("Conv")
def _(t: Type) -> Calls:
    for name, (image, filters, attributes) in CONVOLUTIONS.items():
        for label, weights in both_ways(name, factor(t, *filters)):
            yield Call(label, t(*image), weights, t(filters[0]).constant(), **attributes)


@recipe("ms.FusedConv")
def _(t: Type) -> Calls:
    yield Call("", t(1, 64, 28, 28), t(64, 64, 3, 3).constant(), activation="Relu")


@recipe("ConvTranspose")
def _(t: Type) -> Calls:
    rows: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
        "1d": ((1, 128, 100), (128, 64, 16), {"strides": [8], "pads": [4, 4]}),
        "1d overlap-add": ((1, 22, 2000), (22, 1, 20), {"strides": [5]}),
        "2d": ((1, 64, 20, 20), (64, 32, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
        "2d doubling": ((1, 64, 28, 28), (64, 32, 2, 2), {"strides": [2, 2]}),
        "2d dilated": ((1, 64, 20, 20), (64, 32, 3, 3), {"strides": [2, 2], "dilations": [2, 2]}),
        "2d sparse": ((1, 64, 28, 28), (64, 32, 1, 1), {"strides": [2, 2]}),
        "2d depthwise": ((1, 64, 28, 28), (64, 1, 4, 4), {"strides": [2, 2], "group": 64}),
        "3d": ((1, 32, 8, 12, 12), (32, 16, 2, 2, 2), {"strides": [2] * 3}),
    }
    for name, (image, filters, attributes) in rows.items():
        for label, weights in both_ways(name, factor(t, *filters)):
            yield Call(label, t(*image), weights, **attributes)


@recipe("DeformConv")
def _(t: Type) -> Calls:
    x, weights = t(1, 32, 28, 28), factor(t, 32, 32, 3, 3).constant()
    yield Call("", x, weights, t(1, 18, 28, 28), None, t(1, 9, 28, 28), pads=[1] * 4)


@recipe("CausalConvWithState", [F32])
def _(t: Type) -> Calls:
    yield Call("", t(1, 512, 256), t(512, 1, 4).constant(), outputs=2)


@recipe("LinearAttention", [F32])
def _(t: Type) -> Calls:
    x, heads = factor(t, 1, 64, 256), {"q_num_heads": 4, "kv_num_heads": 4}
    attributes: dict[str, Any] = {"update_rule": "linear", **heads}
    yield Call("", x, x, x, outputs=2, **attributes)


@recipe("Attention")
def _(t: Type) -> Calls:
    x, long, one = factor(t, 1, 6, 128, 64), factor(t, 1, 6, 512, 64), factor(t, 1, 6, 1, 64)
    yield Call("plain", x, x, x)
    yield Call("causal", *[factor(t, 1, 2, 384, 64)] * 3, is_causal=1)
    yield Call("bool-mask", x, x, x, BOOL(128, 128))
    yield Call("float-mask", x, x, x, t(1, 1, 128, 128))
    yield Call("softcap", x, x, x, softcap=5.0)
    yield Call("grouped", x, *[factor(t, 1, 2, 128, 64)] * 2)
    yield Call("one-query", one, long, long)
    yield Call("past", one, one, one, None, long, long, outputs=3)
    yield Call("3d", *[factor(t, 1, 128, 384)] * 3, q_num_heads=6, kv_num_heads=6)


@recipe("ms.Attention")
def _(t: Type) -> Calls:
    weights = t(256, 768, within=SMALL).constant(), t(768).constant()
    yield Call("", t(1, 128, 256), *weights, I32.of([100]).computed(), num_heads=4)


@recipe("ms.MultiHeadAttention")
def _(t: Type) -> Calls:
    for causal in (0, 1):
        x = factor(t, 1, 128, 384)
        yield Call("causal" * causal, x, x, x, num_heads=6, unidirectional=causal)


@recipe("ms.GroupQueryAttention")
def _(t: Type) -> Calls:
    for label, new, old in (("prompt", 128, 0), ("token", 1, 511)):
        keys, past = factor(t, 1, new, 128), factor(t, 1, 2, old, 64) if old else None
        lengths = I32.of([old + new - 1]).computed(), I32.of(old + new).computed()
        operands = factor(t, 1, new, 512), keys, keys, past, past, *lengths
        yield Call(label, *operands, num_heads=8, kv_num_heads=2, outputs=3)


@recipe("RotaryEmbedding")
def _(t: Type) -> Calls:
    tables, places = [t(512, 32).constant()] * 2, I64(1, 256, within=(0, 512))
    for way in (0, 1):
        yield Call("interleaved" * way, t(1, 12, 256, 64), *tables, places, interleaved=way)


@recipe("ms.RotaryEmbedding")
def _(t: Type) -> Calls:
    yield Call("", t(1, 256, 768), I64(1, 256, within=(0, 512)), *[t(512, 32).constant()] * 2)


@recipe("ms.MRotaryEmbedding")
def _(t: Type) -> Calls:
    operands = t(1, 256, 768), I64(3, 1, 256, within=(0, 512)), *[t(512, 32).constant()] * 2
    for layout, label in enumerate(("sections", "interleaved")):
        yield Call(label, *operands, num_heads=12, mrope_section=[12, 10, 10], mrope_layout=layout)


@recipe("ms.MoE")
def _(t: Type) -> Calls:
    up, down = (t(8, outputs, 256, within=SMALL).constant() for outputs in (512, 256))
    for rows in (1, 64):
        yield Call(f"{rows}-row", t(rows, 256), t(rows, 8), up, None, down, **EXPERTS)


@recipe("ms.GatedAdd")
def _(t: Type) -> Calls:
    yield Call("", t(2, 128, 768), t(2, 128, 768), t(2, 128, 1))


@recipe("ms.LinearAttentionGate")
def _(t: Type) -> Calls:
    x, by_head = t(2, 512, 32), F32(32).constant()
    yield Call("", x, by_head, by_head, x, outputs=2)


@recipe("ms.EmbedLayerNormalization")
def _(t: Type) -> Calls:
    weights = [t(*shape).constant() for shape in ((2000, 384), (256, 384), (2, 384), [384], [384])]
    yield Call("", I32(2, 256, within=(0, 2000)), I32(2, 256, within=(0, 2)), *weights, outputs=2)


def recurrent(t: Type, gates: int) -> Calls:
    """Run a layer with so many gates over sequences."""
    for label, steps, batch, size, ways in (
        ("one", 100, 1, 128, 1),
        ("batch", 25, 16, 128, 1),
        ("small", 500, 1, 16, 1),
        ("bidirectional", 50, 1, 128, 2),
    ):
        shapes = (ways, gates * size, size), (ways, gates * size, size), (ways, 2 * gates * size)
        weights = [t(*shape, within=SMALL).constant() for shape in shapes]
        direction = "bidirectional" if ways == 2 else "forward"
        x = t(steps, batch, size)
        yield Call(label, x, *weights, hidden_size=size, direction=direction, outputs=2)
        if batch > 1:
            lengths = I32(batch, within=(5, steps + 1))
            yield Call("ragged", x, *weights, lengths, hidden_size=size, outputs=2)


@recipe("RNN")
def _(t: Type) -> Calls:
    yield from recurrent(t, 1)


@recipe("GRU")
def _(t: Type) -> Calls:
    yield from recurrent(t, 3)


@recipe("LSTM")
def _(t: Type) -> Calls:
    yield from recurrent(t, 4)


@recipe("DFT")
def _(t: Type) -> Calls:
    for length in (16, 400, 512, 1009, 16384):
        yield Call(f"complex {length}", t(max(1, 8192 // length), length, 2))
    yield Call("real", t(32, 512, 1), onesided=1)
    yield Call("inverse", t(32, 512, 2), inverse=1)
    yield Call("middle", t(1, 128, 64, 2), None, I64.of(1))


@recipe("STFT")
def _(t: Type) -> Calls:
    for length in (400, 512):
        yield Call(str(length), t(1, 8000, 1), I64.of(160), t(length).constant())


@recipe("MelWeightMatrix", [F32])
def _(t: Type) -> Calls:
    sizes = (I64.of(size).computed() for size in (80, 2048, 16000))
    yield Call("", *sizes, t.of(0), t.of(8000))
