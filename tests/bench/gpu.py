"""Time Pumice beside PyTorch's CUDA-graph replay, with seeded weights and inputs on the device.

At batch 1 PyTorch runs through `torch.compile`. In int8, with f16 between the products, the peer is
Pumice's own f16. Each case is prepared in a process of its own, and then they are timed in turn.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import batched, groupby, product
from pathlib import Path
from threading import Barrier, Lock
from typing import NamedTuple

import numpy as np
import torch

from tests.models import catalogue
from tests.models.catalogue import FURTHER, Variant
from tests.models.command import table_option
from tests.models.layout import write_tensors

from . import console, pytorch
from .runtimes import Pumice, RunError, json_of, timer
from .timing import Timer, interleave

# The networks that a CUDA graph can hold whole: nothing in them waits for the host.
USUAL = ("resnet18", "resnet50", "mobilenetv2", "vit", "minilm")
HALF = ["fp16_enable=1"]
PRECISIONS = {"f32": [], "f16": HALF, "int8": [*HALF, "int8_enable=1"]}


class Case(NamedTuple):
    """A row of the table."""

    precision: str
    batch: int
    model: str

    def group(self) -> str:
        """Name the rows that it shares a mean with."""
        return f"{self.precision}, batch {self.batch}{', further' * (self.model in FURTHER)}"


def calibrated(model: str, binary: Path, folder: Path) -> str:
    """Calibrate the model in `folder` on its one sample, and give the option for that table."""
    samples, table = folder / "samples", folder / "table"
    samples.mkdir(exist_ok=True)
    network = catalogue.network(model, Variant(seeded=True))
    network.trace(folder)
    np.savez(samples / "sample.npz", allow_pickle=False, **network.data_sets[0])
    words = ["calibrate", folder / "model.onnx", "--data", samples, "-o", table, "--device", "cpu"]
    json_of([str(word) for word in (binary, *words, "--json")])
    return table_option(table)


def prepare(case: Case, arguments: argparse.Namespace) -> tuple[Pumice, Callable[[], Timer]]:
    """Export the model, with PyTorch's outputs in f32. Give Pumice, and what makes its peer."""
    folder = arguments.out / f"{case.model}_{case.precision}_b{case.batch}"
    data_set = folder / "test_data_set_0"
    data_set.mkdir(parents=True, exist_ok=True)
    options = PRECISIONS[case.precision]
    if case.precision == "int8":
        options = [*options, calibrated(case.model, arguments.pumice, folder)]
    network = catalogue.network(case.model, Variant(seeded=True, batch=case.batch))
    network.module.to(arguments.device)
    network.trace(folder, arguments.device)
    outputs = network.run(network.data_sets[0], arguments.device)
    write_tensors(data_set, "input", network.data_sets[0])
    write_tensors(data_set, "output", dict(zip(network.outputs, outputs, strict=True)))

    def with_options(options: list[str]) -> Pumice:
        if arguments.device == "cuda":
            options = [*options, f"kernel_cache_dir={folder / 'kernels'}"]
        flags = ["--device", arguments.device, *console.option_flags(options + arguments.option)]
        return Pumice(arguments.pumice, data_set, flags)

    if case.precision == "int8":
        return with_options(options), lambda: timer(with_options(HALF))
    half, compiled = case.precision == "f16", case.batch == 1 and not arguments.eager
    peer = pytorch.prepare(network, arguments.device, half=half, compiled=compiled)
    return with_options(options), peer


def measure(case: Case, arguments: argparse.Namespace, ready: Barrier, turn: Lock) -> list[float]:
    """Return Pumice's median time, its peer's, and its error."""
    try:
        torch.set_num_threads(1)
        pytorch.forbid_tf32()
        pumice, make_peer = prepare(case, arguments)
        error = pumice.error()
    finally:
        ready.wait()
    with turn:
        timers = {"pumice": timer(pumice), "peer": make_peer()}
        return [*interleave(timers, arguments.rounds, arguments.seconds).values(), error]


def measure_all(cases: list[Case], arguments: argparse.Namespace) -> dict[Case, float]:
    """Print a row for each case, and return the ratios of those that ran."""
    table = console.Table("model", "precision", "batch", "pumice ms", "peer ms", "ratio", "error")
    ratios, spawning = {}, multiprocessing.get_context("spawn")
    for wave in batched(cases, arguments.jobs):
        with spawning.Manager() as manager, ProcessPoolExecutor(len(wave), spawning) as pool:
            shared = (arguments, manager.Barrier(len(wave)), manager.Lock())
            for case, future in [(it, pool.submit(measure, it, *shared)) for it in wave]:
                try:
                    ours, theirs, error = future.result()
                except (RunError, RuntimeError) as failure:
                    print(f"{case.model}: {failure}", file=sys.stderr)
                    table.row(case.model, case.precision, case.batch, "failed")
                    continue
                ratios[case] = ours / theirs
                figures = (ours, theirs, ratios[case], f"{error:.1e}")
                table.row(case.model, case.precision, case.batch, *figures)
    return ratios


def main() -> int:
    """Print the table, and return the exit status."""
    parser = console.parser("gpu", __doc__, (*USUAL, *FURTHER), (*USUAL, *FURTHER))
    add = parser.add_argument
    add("--batch", nargs="+", type=console.positive, default=[1])
    add("--precision", nargs="+", choices=PRECISIONS, default=["f16"])
    add("--eager", action="store_true", help="never use torch.compile")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a dry run")
    add("--jobs", type=console.positive, default=os.cpu_count(), help="cases prepared at once")
    add("--out", type=Path, help="keep the exported models in this folder")
    console.add_timing_options(parser)
    # Each of Pumice's turns loads the model anew, and a GPU's times are steady.
    parser.set_defaults(rounds=2)
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        if not torch.cuda.is_available():
            parser.error("PyTorch finds no CUDA device")
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    # The cases already fill the cores.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

    cases = [Case(*it) for it in product(arguments.precision, arguments.batch, arguments.models)]
    with tempfile.TemporaryDirectory() as scratch:
        arguments.out = arguments.out or Path(scratch)
        ratios = measure_all(cases, arguments)
    print()
    for group, members in groupby(sorted(ratios, key=Case.group), Case.group):
        print(f"{group}: {console.summary({case.model: ratios[case] for case in members})}")
    return int(len(ratios) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
