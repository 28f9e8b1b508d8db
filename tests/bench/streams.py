"""Run detector streams beside OCR in real time, in Pumice and in ONNX Runtime.

A frame's latency counts from when it was due, so it includes waiting for the frames before it.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from tests.models import catalogue
from tests.models.catalogue import Variant
from tests.models.layout import Tensors, check_match, read_tensors

from . import console, library
from .runtimes import RunError
from .worker import Run

DETECTOR = "detector"
OCR = ("ocr_detect", "ocr_read")
URGENT, ALONE = "Pumice, urgent", "Pumice, no OCR"
# Cameras are not in step. Rates this far either way make their frames collide and part in turn.
RATE_SPREAD = 0.1
# Seconds for one runtime's threads to stop spinning before the next is measured.
REST = 0.25

# Loads a model, and gives what makes a run on some inputs for one thread.
Load = Callable[[Path], Callable[[Tensors], Run]]


def pumice(arguments: argparse.Namespace, threads: int, *, urgent: bool = False) -> Load:
    """Put all models on one runtime, and so on one pool, with a context for each stream."""
    options = {"device": "cpu", "threads": str(threads)}
    options |= dict(option.partition("=")[::2] for option in arguments.option)
    runtime = library.Runtime(arguments.pumice.with_name("libpumice.so").resolve(), options)

    def load(path: Path) -> Callable[[Tensors], Run]:
        model = runtime.open(path, {"urgent": str(urgent and path.parent.name == DETECTOR)})
        return lambda inputs: library.Context(runtime, model, inputs).run

    return load


def peer(threads: int, *, spins: bool = True) -> Load:
    """Give each model a session of ONNX Runtime, which has a pool of its own."""

    def load(path: Path) -> Callable[[Tensors], Run]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        if not spins:
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda inputs: partial(session.run, None, inputs)

    return load


@dataclass
class Stream:
    """A thread's work: some models in turn, `rate` times a second."""

    rate: float
    runs: Sequence[tuple[Run, Tensors]]
    latencies_ms: list[float] = field(default_factory=list)

    def play(self, start: float, seconds: float, phase: float) -> None:
        """Take each frame that falls due, however late, and then check the last one's outputs."""
        outputs = []
        for due in start + np.arange(phase / self.rate, seconds, 1 / self.rate):
            time.sleep(max(0, due - time.perf_counter()))
            outputs = [(run(), expected) for run, expected in self.runs]
            self.latencies_ms.append((time.perf_counter() - due) * 1000)
        for found, expected in outputs:
            check_match(found, expected)


class Appliance:
    """One runtime's streams, and what they have cost."""

    def __init__(self, load: Load, arguments: argparse.Namespace, *, reads: bool) -> None:
        folders = {name: catalogue.provide(name, Variant()) for name in (DETECTOR, *OCR)}
        models = {name: load(folder / "model.onnx") for name, folder in folders.items()}

        def warmed(name: str) -> tuple[Run, Tensors]:
            data_set = folders[name] / "test_data_set_0"
            run = models[name](read_tensors(data_set, "input"))
            # ONNX Runtime plans its memory during the first run and takes it in the second.
            run()
            run()
            return run, read_tensors(data_set, "output")

        shares = np.linspace(1 - RATE_SPREAD, 1 + RATE_SPREAD, arguments.streams)
        rates = arguments.fps * shares / shares.mean()
        self.cameras = [Stream(rate, [warmed(DETECTOR)]) for rate in rates]
        self.reader = Stream(arguments.pages, [warmed(name) for name in OCR if reads])
        self.cpu_seconds = self.seconds = self.overrun = 0.0

    def play(self, seconds: float, seed: int) -> None:
        """Run all streams at once, from phases that follow from `seed`."""
        streams, phases = [*self.cameras, self.reader], random.Random(seed)
        start, cpu_start = time.perf_counter() + REST, time.process_time()
        with ThreadPoolExecutor(len(streams)) as threads:
            played = [
                threads.submit(each.play, start, seconds, phases.random()) for each in streams
            ]
        self.cpu_seconds += time.process_time() - cpu_start
        overrun = max(0, time.perf_counter() - start - seconds)
        self.seconds += seconds + overrun
        self.overrun = max(self.overrun, overrun)
        for each in played:
            each.result()
        time.sleep(REST)

    def figures(self) -> list[float]:
        """Give the frames' median and 99th percentile, a page's median, and the cores in use."""
        frames = [latency for camera in self.cameras for latency in camera.latencies_ms]
        median, slowest = np.percentile(frames, [50, 99])
        page = np.median(self.reader.latencies_ms) if self.reader.runs else 0
        return [*map(float, (median, slowest, page)), self.cpu_seconds / self.seconds]


def main() -> int:
    """Print the table, and return the exit status."""
    parser = console.bare_parser("streams", __doc__)
    add = parser.add_argument
    add("--streams", type=console.positive, default=8, help="cameras")
    add("--fps", type=console.positive, default=4, help="each camera's frames a second")
    add("--pages", type=console.positive, default=2, help="pages a second for OCR")
    add("--threads", type=console.positive, default=2)
    add("--rounds", type=console.positive, default=2, help="turns for each runtime")
    add("--seconds", type=console.positive, default=4, help="the length of a turn")
    arguments = parser.parse_args()
    threads = arguments.threads

    try:
        loads = {("Pumice", count): pumice(arguments, count) for count in (threads, 1)}
        loads[URGENT, threads] = pumice(arguments, threads, urgent=True)
        loads[ALONE, threads] = pumice(arguments, threads)
        loads["ONNX Runtime", threads] = peer(threads)
        loads["ONNX Runtime, not spinning", threads] = peer(threads, spins=False)
        loads["ONNX Runtime", 1] = peer(1)
        appliances = {
            key: Appliance(load, arguments, reads=key[0] != ALONE) for key, load in loads.items()
        }
        for seed in range(arguments.rounds):
            for appliance in appliances.values():
                appliance.play(arguments.seconds, seed)
    except (RunError, OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1

    table = console.Table(
        "Runtime", "Threads", "Frame, median", "Frame, 99th percentile", "Page, median", "Cores"
    )
    for (name, count), appliance in sorted(appliances.items(), key=lambda row: -row[0][1]):
        table.row(name, count, *appliance.figures())
    urgent, alone = (appliances[name, threads].figures()[1] for name in (URGENT, ALONE))
    print(f"\nBeside OCR, urgent frames' 99th percentile is {urgent / alone:.2f} of that without.")
    for (name, count), appliance in appliances.items():
        if appliance.overrun > 1 / arguments.fps:
            behind = f"ended a turn {appliance.overrun:.1f} s behind"
            print(f"{name} on {count} did not keep up: it {behind}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
