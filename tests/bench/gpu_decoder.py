"""Time a token of a seeded 4-bit Llama on a GPU, as a share of the measured bandwidth."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from tests.models.cache import RELEASE_BINARY
from tests.models.generation import OnOnnxRuntime, OnPumice
from tests.models.layout import Array

from . import console
from .library import Runtime

BLOCK = 32
ROWS = 1280
ROUNDS = 5


@dataclass(frozen=True)
class Sizes:
    """Those of a Llama."""

    layers: int
    width: int
    inner: int
    heads: int
    shared_heads: int
    words: int


# About a billion weights each: Llama 3.2's smallest, and a few layers of Mistral 7B's.
MODELS = {
    "deep": Sizes(16, 2048, 8192, 32, 8, 128256),
    "wide": Sizes(4, 4096, 14336, 32, 8, 32000),
}


class Llama:
    """The graph that onnxruntime-genai's builder writes for a GPU, with seeded weights."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.random = sizes, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.weights = self.weight_bytes = 0

    def constant(self, array: Array) -> str:
        """Add an initializer, and name it."""
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, operator: str, inputs: list[str], *more: str, **attributes: Any) -> str:
        """Add a node, with `more` outputs after its first, and name that one."""
        name, domain = f"v{len(self.nodes)}", "" if onnx.defs.has(operator) else "com.microsoft"
        domain = "" if operator == "SimplifiedLayerNormalization" else domain
        node = helper.make_node(operator, inputs, [name, *more], domain=domain, **attributes)
        self.nodes.append(node)
        return name

    def matrix(self, k: int, n: int) -> list[str]:
        """Add packed weights and their scales."""
        packed = self.random.integers(0, 256, (n, k // BLOCK, BLOCK // 2), np.uint8)
        signs = self.random.choice([-1, 1], (n, k // BLOCK))
        scales = (signs * self.random.uniform(0.1, 0.2, signs.shape) / k**0.5).astype(np.float16)
        self.weights += k * n
        self.weight_bytes += packed.nbytes + scales.nbytes
        return [self.constant(packed), self.constant(scales)]

    def product(self, x: str, k: int, n: int, matrix: list[str] | None = None) -> str:
        """Multiply by a new `matrix`, unless one is given."""
        operands = [x, *(matrix or self.matrix(k, n))]
        return self.add("MatMulNBits", operands, K=k, N=n, bits=4, block_size=BLOCK)

    def normalized(self, x: str) -> str:
        """Apply RMSNorm."""
        gain = self.random.uniform(0.5, 1.5, self.sizes.width).astype(np.float16)
        return self.add("SimplifiedLayerNormalization", [x, self.constant(gain)], epsilon=1e-5)

    def save(self, folder: Path) -> None:
        """Write `model.onnx` and its weights."""
        sizes, add, half = self.sizes, self.add, TensorProto.FLOAT16
        width, inner, head = sizes.width, sizes.inner, sizes.width // sizes.heads
        value = helper.make_tensor_value_info
        inputs = [
            value("input_ids", TensorProto.INT64, ["batch", "new"]),
            value("attention_mask", TensorProto.INT64, ["batch", "total"]),
        ]
        outputs, inside = [value("logits", half, ["batch", "new", sizes.words])], []
        one = self.constant(np.array([1]))
        last = add("Sub", [add("ReduceSum", ["attention_mask", one], keepdims=0), one])
        total = add("Gather", [add("Shape", ["attention_mask"]), self.constant(np.array(1))])
        lengths = [add("Cast", [it], to=TensorProto.INT32) for it in (last, total)]
        angles = np.outer(np.arange(ROWS), 1e4 ** (-np.arange(0, head, 2) / head))
        turns = [self.constant(turn(angles).astype(np.float16)) for turn in (np.cos, np.sin)]
        table = self.matrix(width, sizes.words)
        rows = add("Reshape", [table[0], self.constant(np.array([sizes.words, width // 2]))])
        x = add("GatherBlockQuantized", [rows, "input_ids", table[1]], bits=4, block_size=BLOCK)
        for layer in range(sizes.layers):
            past, present = (
                [f"{time}.{layer}.{part}" for part in ("key", "value")]
                for time in ("past_key_values", "present")
            )
            inputs += [value(it, half, ["batch", sizes.shared_heads, "past", head]) for it in past]
            outputs += [value(it, half, [None] * 4) for it in present]
            packed = self.product(self.normalized(x), width, width + 2 * sizes.shared_heads * head)
            seen = add(
                "GroupQueryAttention",
                [packed, "", "", *past, *lengths, *turns],
                *present,
                num_heads=sizes.heads,
                kv_num_heads=sizes.shared_heads,
                do_rotary=1,
            )
            inside.append(value(seen, half, ["batch", "new", width]))
            x = add("Add", [x, self.product(seen, width, width)])
            normal = self.normalized(x)
            gate, up = (self.product(normal, width, inner) for _ in range(2))
            hidden = add("Mul", [add("Mul", [gate, add("Sigmoid", [gate])]), up])
            x = add("Add", [x, self.product(hidden, inner, width)])
        self.product(self.normalized(x), width, sizes.words, table)
        self.nodes[-1].output[0] = "logits"
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.constants)
        graph.value_info.extend(inside)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")


def bandwidth() -> float:
    """Give the bytes that a copy within the GPU reads and writes in a second."""
    source = torch.randint(0, 255, (1 << 30,), dtype=torch.uint8, device="cuda")
    target, seconds = torch.empty_like(source), []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(20):
            target.copy_(source)
        torch.cuda.synchronize()
        seconds.append((time.perf_counter() - start) / 20)
    return 2 * source.numel() / median(seconds)


class TimedRuntime(Runtime):
    """Keeps the time of its last call, which leaves out the Python that prepares the arguments."""

    seconds = 0.0

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function that returns a status."""
        start = time.perf_counter()
        super().call(name, *arguments)
        self.seconds = time.perf_counter() - start


def token_seconds(decoder: OnPumice, runtime: TimedRuntime, cached: int) -> list[float]:
    """Give the median times of a token's run, which copies its logits out, and of its step."""
    runs, steps = [], []
    for _ in range(ROUNDS):
        decoder.length = 0
        decoder.step([at % 999 for at in range(cached)])
        for token in range(100):
            start = time.perf_counter()
            decoder.step([token])
            steps.append(time.perf_counter() - start)
            runs.append(runtime.seconds)
    return [median(runs), median(steps)]


def measure(name: str, peak: float, arguments: argparse.Namespace) -> list[console.Cell]:
    """Give a model's row."""
    runtime = TimedRuntime(arguments.library, {"device": arguments.device, "cpu_fallback": "0"})
    with tempfile.TemporaryDirectory() as scratch:
        folder, llama = (arguments.save or Path(scratch)) / name, Llama(MODELS[name])
        folder.mkdir(parents=True)
        llama.save(folder)
        ours, logits = OnPumice(folder, ROWS, lambda: runtime), []
        for decoder in (ours, OnOnnxRuntime(folder, ROWS)):
            decoder.load()
            decoder.step(range(9))
            logits.append(decoder.step([9]).astype(np.float32))
        error = float(np.linalg.norm(logits[0] - logits[1]) / np.linalg.norm(logits[1]))
        cells: list[console.Cell] = [llama.weights / 1e6, llama.weight_bytes / 1e6, f"{error:.1e}"]
        for cached in (16, 1000):
            run, step = token_seconds(ours, runtime, cached)
            cells += [run * 1e3, llama.weight_bytes / run / peak, step * 1e3]
        return cells


def main() -> None:
    """Print a row for each model."""
    parser = argparse.ArgumentParser(prog="python -m tests.bench.gpu_decoder", description=__doc__)
    add = parser.add_argument
    add("--library", type=Path, default=RELEASE_BINARY.with_name("libpumice.so"))
    add("--device", default="rocm")
    add("--save", type=Path, metavar="FOLDER", help="keeps the models")
    arguments = parser.parse_args()

    # Each has a process, and so the GPU, to itself.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
        peak = process.submit(bandwidth).result()
        print(f"A copy moves {peak / 1e9:.0f} GB/s.\n")
        times = [[f"After {it}, ms", "Share", "With Python, ms"] for it in ("16", "1,000")]
        table = console.Table("", "Millions", "MB", "Error", *times[0], *times[1])
        for name in MODELS:
            table.row(name, *process.submit(measure, name, peak, arguments).result())


if __name__ == "__main__":
    main()
