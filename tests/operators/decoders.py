"""The com.microsoft operators of language models: experts, gates, positions and caches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from .case import Array, Case, Settings, f32, positive, real, whole
from .microsoft import fused, grouped

EXPERTS, HIDDEN, INNER = 4, 64, 96
SWIGLU: Settings = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED: Settings = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.0}


def cases() -> Iterator[Case]:
    """List all cases."""
    for family in (mixtures, gates, rotations, sliding_caches, normalised_heads, rounded_inputs):
        yield from family()


@dataclass
class Layer:
    """One linear layer of all the experts, and the inputs that give it to a node."""

    weights: Array
    bias: Array | None
    inputs: list[Array | None]
    zero_points: Array | None = None

    def apply(self, expert: int, x: Array) -> Array:
        """Take one row through one expert."""
        y: Array = self.weights[expert] @ x
        return y if self.bias is None else y + self.bias[expert]


def packed(values: Array, bits: int) -> Array:
    """Pack integers into bytes along their last axis, the first in the lowest bits."""
    count = 8 // bits
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % count)])
    fields = padded.reshape(*values.shape[:-1], -1, count) << np.arange(0, 8, bits)
    return np.asarray(fields.sum(axis=-1), np.uint8)


def quantized_layer(
    shape: tuple[int, int, int], bias: Array | None, bits: int, block: int, has_points: bool
) -> Layer:
    """Draw weights with a scale for each `block`, or for each row if that is 0."""
    grid = (*shape[:2], shape[2] // block) if block else shape[:2]
    levels, scales = whole(int, 0, 2**bits, *shape), positive(*grid) / (4 << bits)
    points = whole(int, 0, 2**bits, *grid) if has_points else np.full(grid, 2 ** (bits - 1))
    blocks = levels.reshape(*grid, -1)
    weights = ((blocks - points[..., None]) * scales[..., None]).reshape(shape)
    inputs = [packed(levels, bits), scales, bias]
    return Layer(weights, bias, inputs, packed(points, bits) if has_points else None)


def mixture(
    bits: int | None,
    tokens: tuple[int, ...] = (2, 3),
    *,
    has_bias: bool = True,
    has_fc3: bool = False,
    has_points: bool = False,
    has_shares: bool = False,
    by_formula: bool = False,
    **settings: Any,
) -> Case:
    """Make a QMoE, or without `bits` a MoE. With `by_formula`, NumPy gives the answers."""
    settings = {"k": 2, "normalize_routing_weights": 1} | settings
    is_fused = settings.get("activation_type") in ("swiglu", "geglu") and not has_fc3
    sizes = [(INNER * (1 + is_fused), HIDDEN), (HIDDEN, INNER)] + [(INNER, HIDDEN)] * has_fc3
    layers = []
    for number, (outputs, inputs) in enumerate(sizes, 1):
        shape, bias = (EXPERTS, outputs, inputs), real(EXPERTS, outputs) if has_bias else None
        if bits is None:
            weights = real(*shape) / 8
            layers.append(Layer(weights, bias, [weights, bias]))
        else:
            own_bits = settings.get(f"fc{number}_expert_weight_bits", bits)
            block = settings.get("block_size", 0)
            layers.append(quantized_layer(shape, bias, own_bits, block, has_points))
    x = real(*tokens, HIDDEN)
    scores = real(x.size // HIDDEN, EXPERTS)
    if settings.get("use_sparse_mixer"):
        # Only scores that are within 2% of each other compete.
        scores = 2 + scores / 30
    given = [x, scores, *(array for layer in layers for array in layer.inputs)]
    if bits is None:
        case = fused("MoE", *given, **settings)
    else:
        given += [None] * (11 - len(given)) + [layer.zero_points for layer in layers]
        given += [None] * (14 - len(given)) + [positive(*scores.shape) if has_shares else None]
        case = fused("QMoE", *given, expert_weight_bits=bits, **settings)
    case.always_sized = ("x2", "x4", "x6") if bits is None else ("x2", "x5", "x8")
    if by_formula:
        rows = zip(x.reshape(-1, HIDDEN), scores, strict=True)
        y = [mixed(row, own_scores, layers, settings) for row, own_scores in rows]
        case.outputs = [np.array(y, np.float32).reshape(x.shape)]
    return case


def mixed(x: Array, scores: Array, layers: list[Layer], settings: Settings) -> Array:
    """Work out one token's result, with normalised shares or those of the sparse mixer."""
    chosen, y = np.argsort(-scores)[: settings["k"]], np.zeros(HIDDEN)
    for place, expert in enumerate(chosen):
        rivals, own = scores[chosen], scores[expert]
        if settings.get("use_sparse_mixer"):
            rivals = np.delete(scores, chosen[:place])
            rivals = rivals[own - rivals <= 0.02 * np.maximum(abs(rivals), own)]
        inner = activated([layer.apply(expert, x) for layer in layers[::2]], settings)
        y += layers[1].apply(expert, inner) / np.exp(rivals - own).sum()
    return y


def activated(results: list[Array], settings: Settings) -> Array:
    """Work out what fc2 takes, from the `results` of fc1 and of any fc3."""
    name, gate = settings["activation_type"], results[0]
    linear = results[1] if len(results) > 1 else np.ones(1)
    if len(gate) > INNER:
        is_halved = settings.get("swiglu_fusion") == 2
        gate, linear = gate.reshape(2, -1) if is_halved else gate.reshape(-1, 2).T
    limit = settings.get("swiglu_limit", np.inf) if name == "swiglu" else np.inf
    gate, linear = np.minimum(gate, limit), np.clip(linear, -limit, limit)
    swish = gate / (1 + np.exp(-settings.get("activation_alpha", 1) * gate))
    results_by_name: dict[str, Array] = {
        "relu2": np.maximum(gate, 0) ** 2 * linear,
        "silu": swish * linear,
        "swiglu": swish * (linear + settings.get("activation_beta", 0)),
        "geglu": gate
        / 2
        * (1 + np.tanh((gate + 0.044715 * gate**3) * (2 / np.pi) ** 0.5))
        * linear,
    }
    return results_by_name[name]


def mixtures() -> Iterator[Case]:
    """List mixtures of experts with each activation, router and kind of weights."""
    for bits in (None, 4):
        yield mixture(bits)
        yield from (mixture(bits, activation_type=name) for name in ("gelu", "silu", "identity"))
        yield mixture(bits, has_bias=False, **SWIGLU)
        yield mixture(bits, **SWIGLU, **CLAMPED)
        yield mixture(bits, (1,), k=EXPERTS, **SWIGLU)
        yield from (mixture(bits, (9,), k=k, normalize_routing_weights=0) for k in (1, 2))
        # ONNX Runtime's CPU provider ignores the sparse mixer, and refuses the others.
        others: list[Settings] = [
            SWIGLU | {"use_sparse_mixer": 1},
            SWIGLU | CLAMPED | {"swiglu_fusion": 2},
            CLAMPED | {"activation_type": "swiglu", "has_fc3": True},
            {"activation_type": "silu", "has_fc3": True, "has_points": True},
            {"activation_type": "relu2"},
            {"activation_type": "geglu", "swiglu_fusion": 1},
            CLAMPED | {"activation_type": "geglu", "swiglu_fusion": 2},
        ]
        yield from (mixture(bits, by_formula=True, **settings) for settings in others)
    blockings: list[Settings] = [{}, {"block_size": 16}, {"block_size": 32}]
    for bits, blocking, has_points in product((2, 4, 8), blockings, (False, True)):
        yield mixture(bits, has_points=has_points, **blocking, **SWIGLU)
    yield from (mixture(4, has_shares=True, normalize_routing_weights=flag) for flag in (0, 1))
    yield mixture(4, has_points=True, by_formula=True, fc2_expert_weight_bits=8, **SWIGLU)


def gates() -> Iterator[Case]:
    """List the gates around linear attention and beside a shared expert."""
    for rows in ((2, 3), (5,), ()):
        yield fused("GatedAdd", real(*rows, 8), real(*rows, 8), real(*rows, 1))
    norm, x, gate = "GatedRMSNorm", real(2, 3, 12), real(2, 3, 12)
    # Inputs this small show the default epsilon.
    yield fused(norm, x / 1000, real(4), gate)
    yield fused(norm, x[0], real(12), gate[0], epsilon=0.1)
    yield from (fused(norm, x, real(6), gate, activation=name) for name in ("swish", "sigmoid"))
    by_head = real(12), -positive(12)
    yield fused("LinearAttentionGate", x, *by_head)
    yield fused("LinearAttentionGate", x, *by_head, gate, outputs=2)
    yield fused("LinearAttentionGate", x * 100, *by_head, gate * 100, outputs=2)


def rotations() -> Iterator[Case]:
    """List rotary embeddings whose tokens have three coordinates."""
    name, x = "MRotaryEmbedding", real(2, 3, 32)
    positions, angles = whole(np.int64, 0, 9, 3, 2, 3), [real(9, 8), real(9, 8)]
    for layout, sections in product((0, 1), ([4, 2, 2], [3, 3, 2], [8, 0, 0], [1, 2, 5])):
        settings: Settings = {"mrope_section": sections, "mrope_layout": layout}
        yield fused(name, x, positions, *angles, num_heads=2, **settings)
    usual: Settings = {"mrope_section": [2, 3, 3]}
    yield fused(name, real(2, 4, 3, 16), positions, *angles, interleaved=1, **usual)
    part: Settings = {"num_heads": 1, "rotary_embedding_dim": 16}
    yield fused(name, x, positions, *angles, **part, **usual)
    yield fused(name, x, positions, *angles, scale=0.5, **part, **usual)


def sliding(
    length: int, room: int, totals: list[int], *extras: Array | None, **settings: Any
) -> Case:
    """Make a step with a sliding cache. The rows that it leaves unspecified come out as zeros."""
    window = 4
    settings |= {"sliding_window_cache": 1, "local_window_size": window}
    case, step = grouped(length, room, totals, *extras, **settings), room - window + 1
    held = [total if total <= room else room - (room - total) % step for total in totals]
    is_held = np.arange(room).reshape(-1, 1) < np.reshape(held, (-1, 1, 1, 1))
    graph = case.model.graph
    graph.initializer.append(numpy_helper.from_array(is_held, "is_held"))
    graph.initializer.append(numpy_helper.from_array(f32(0), "zero"))
    for output in graph.output[1:]:
        cache, output.name = output.name, f"{output.name}_held"
        graph.node.append(helper.make_node("Where", ["is_held", cache, "zero"], [output.name]))
    return case


def sliding_caches() -> Iterator[Case]:
    """List steps before, at and after those in which a cache drops rows."""
    steps = [
        (3, [3]),  # Prompts that fit, and that do not.
        (11, [11]),
        (9, [9, 9]),
        (1, [2, 4]),  # One token each.
        (1, [5, 6, 7, 8]),
        (1, [19, 3, 10]),
        (3, [8]),  # A prompt's later parts.
        (8, [17]),
    ]
    angles = [real(20, 16), real(20, 16)]
    for room, (length, totals) in product((4, 6), steps):
        yield sliding(length, room, totals)
        yield sliding(length, room, totals, *angles, None, None, real(4), do_rotary=1, packed=True)


def normalised_heads() -> Iterator[Case]:
    """List attention that normalises its queries and keys.

    ONNX Runtime's CPU provider does not, so it is given ones that are normalised already.
    """
    angles, gains = [real(12, 16), real(12, 16)], [positive(32), positive(32)]
    epsilons: list[Settings] = [
        {},
        {"qk_norm_epsilon": 1e-5},
        {"q_norm_epsilon": 1e-4, "k_norm_epsilon": 1e-7},
    ]
    steps: list[tuple[int, int | None, list[int]]] = [(5, None, [5]), (1, 5, [6, 3])]
    for step, settings, is_packed in product(steps, epsilons, (False, True)):
        plain = grouped(*step, *angles, do_rotary=1)
        # Inputs this small show the epsilons.
        new = [plain.inputs["x0"] / 500, plain.inputs["x1"] / 500, plain.inputs["x2"]]
        for at, letter in enumerate("qk"):
            epsilon = settings.get(f"{letter}_norm_epsilon", settings.get("qk_norm_epsilon", 1e-6))
            heads = new[at].reshape(-1, 32)
            heads = heads / np.sqrt(np.mean(heads**2, axis=1, keepdims=True) + epsilon)
            plain.inputs[f"x{at}"] = (heads * gains[at]).reshape(new[at].shape)
        given = [np.concatenate(new, axis=2), None, None] if is_packed else new
        rest = [plain.inputs.get(f"x{at}") for at in range(3, 14)]
        common: Settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
        case = fused("GroupQueryAttention", *given, *rest, *gains, **common, **settings)
        yield replace(case, outputs=plain.answers())


def rounded_inputs() -> Iterator[Case]:
    """List products that may round their inputs to int8, on inputs that this leaves as they are."""
    k, n = 256, 37
    for bits, block, rows in product((2, 4, 8), (16, 32, 128), (1, 7)):
        blocks = k // block
        levels = whole(int, -127, 128, rows, blocks, block)
        levels[..., 3] = 127 - 254 * whole(int, 0, 2, rows, blocks)
        x = np.asarray(levels / 2 ** whole(int, 6, 10, rows, blocks, 1), np.float32)
        weights = packed(whole(int, 0, 2**bits, n, blocks, block), bits)
        given = x.reshape(rows, k), weights, positive(n, blocks) / (4 << bits)
        points = packed(whole(int, 0, 2**bits, n, blocks), bits)
        sizes: Settings = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": 4}
        yield fused("MatMulNBits", *given, **sizes)
        yield fused("MatMulNBits", *given, points, None, real(n), **sizes)
