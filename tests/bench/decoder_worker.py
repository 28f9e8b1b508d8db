"""Measures one decoder on one runtime, in a process of its own, and prints JSON.

Usage: decoder_worker FOLDER ROWS LIBRARY OPTIONS. The library is `onnxruntime` or the path of
libpumice, and the options are Pumice's, as JSON. With 0 rows the model is Whisper's merged decoder.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from tests.models.generation import Decoder, OnOnnxRuntime, OnPumice
from tests.models.layout import Tensors, read_tensors

from .library import Context, Runtime
from .worker import status_bytes

CACHED, TOKENS, PROMPT = (16, 1000), 32, 512
# A long prompt goes in by parts, since each of its tokens gets a row of logits.
PART = 32


def milliseconds(work: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def measure_chat(make: Callable[[], Decoder]) -> dict[str, float]:
    """Time tokens that follow one another, so that no length is met twice."""
    decoder, random = make(), np.random.default_rng(0)
    before = status_bytes("VmRSS")
    report = {"load": milliseconds(decoder.load)}

    def step(count: int) -> float:
        tokens = random.integers(decoder.words, size=count).tolist()
        return milliseconds(lambda: decoder.step(tokens))

    for cached in CACHED:
        while decoder.length < cached:
            step(min(PART, cached - decoder.length))
        report[f"token_{cached}"] = median(step(1) for _ in range(TOKENS))
    report["resident"] = (status_bytes("VmHWM") - before) / 2**20
    report["cache"] = sum(array.nbytes for array in decoder.state.values()) / 2**20
    prompts = []
    for _ in range(3):
        decoder.length = 0
        prompts.append(step(PROMPT))
    return report | {"prompt": median(prompts)}


def measure_whisper(folder: Path, run: Callable[[Tensors], Tensors]) -> dict[str, float]:
    """Time tokens whose cache grows, and goes in and out as arrays."""
    inputs, times = read_tensors(folder / "test_data_set_0", "input"), []
    for _ in range(1 + TOKENS):
        start = time.perf_counter()
        outputs = run(inputs)
        times.append((time.perf_counter() - start) * 1000)
        for name, array in outputs.items():
            if name.startswith("present") and "decoder" in name:
                inputs[name.replace("present", "past_key_values")] = array
        inputs["input_ids"] = outputs["logits"][:, -1:].argmax(-1)
    return {"whisper": median(times[1:])}


def measure(folder: Path, rows: int, library: str, options: dict[str, str]) -> dict[str, float]:
    """Give the figures of one runtime."""
    threads = int(options["threads"])
    if rows and library == "onnxruntime":
        return measure_chat(lambda: OnOnnxRuntime(folder, rows, threads))
    if rows:
        return measure_chat(lambda: OnPumice(folder, rows, lambda: Runtime(Path(library), options)))
    # Imported here so that no process that measures Pumice's memory holds it.
    from tests.models.reference import Reference

    reference = Reference(folder, threads)
    if library == "onnxruntime":
        return measure_whisper(folder, reference.run)
    names = [output.name for output in reference.session.get_outputs()]
    runtime = Runtime(Path(library), options)
    context = Context(runtime, runtime.open(folder / "model.onnx"), {})

    def run(inputs: Tensors) -> Tensors:
        context.bind(inputs)
        return dict(zip(names, context.run(), strict=True))

    return measure_whisper(folder, run)


if __name__ == "__main__":
    given = sys.argv[1:]
    print(json.dumps(measure(Path(given[0]), int(given[1]), given[2], json.loads(given[3]))))
