"""Time Pumice on Vulkan beside Pumice on CUDA, and beside ONNX Runtime's WebGPU provider.

Against CUDA the inputs and outputs stay on the device. Against WebGPU, which takes Vulkan too, both
start and end in the host's memory. All cases are prepared at once, and then timed in turn.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import groupby, product
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.models import catalogue
from tests.models.catalogue import NETWORKS, Variant
from tests.models.layout import read_tensors, write_tensors

from . import console
from .runtimes import Pumice, RunError, start_peer, timer
from .timing import Timer, interleave

USUAL = ("resnet18", "detector", "minilm", "ocr_detect", "ocr_read")
DATA = "test_data_set_0"

# A precision, a batch size and a model.
Case = tuple[str, int, str]


def export(model: str, batch: int, out: Path) -> Path:
    """Give the folder of a seeded network, or of a published one with its first input repeated."""
    if model in NETWORKS:
        import torch

        # The exports already fill the cores.
        torch.set_num_threads(1)
        return catalogue.provide(model, Variant(seeded=True, batch=batch), out)
    source, folder = catalogue.provide(model, Variant()), out / f"{model}_b{batch}"
    (folder / DATA).mkdir(parents=True)
    shutil.copy(source / "model.onnx", folder)
    for side in ("input", "output"):
        tensors = read_tensors(source / DATA, side).items()
        write_tensors(
            folder / DATA, side, {key: np.repeat(it[:1], batch, 0) for key, it in tensors}
        )
    return folder


def halved(folder: Path) -> Path:
    """Give a copy of a folder with its model in f16, as ONNX Runtime's converter writes that."""
    copy = Path(shutil.copytree(folder, folder.with_name(f"{folder.name}_f16")))
    model = convert_float_to_float16(onnx.load(folder / "model.onnx"), keep_io_types=True)
    onnx.save(model, copy / "model.onnx")
    return copy


def prepare(
    case: Case, folder: Path, arguments: argparse.Namespace, peers: ExitStack
) -> tuple[dict[str, Timer], float]:
    """Compile for each runtime. Give their timers, and Vulkan's error."""
    is_half = case[0] == "f16"
    options = [f"fp16_enable={is_half:d}", f"kernel_cache_dir={folder / case[0]}", "cpu_fallback=0"]

    def on(device: str, *flags: str) -> Pumice:
        every = ["--device", device, *flags, *console.option_flags(options + arguments.option)]
        return Pumice(arguments.pumice, folder / DATA, every)

    timers = {"vulkan": timer(on("vulkan")), "native": timer(on(arguments.native))}
    timers["native"](1)
    try:
        theirs = (halved(folder) if is_half else folder) / DATA
        webgpu = timer(peers.enter_context(start_peer("onnxruntime-webgpu", theirs, 1)))
        webgpu(1)
        timers |= {"copying": timer(on("vulkan", "--end-to-end")), "webgpu": webgpu}
    except RunError as failure:
        print(f"{case}: WebGPU is left out: {failure}", file=sys.stderr)
    # Rounding may let a detector keep another number of boxes.
    with suppress(ValueError):
        return timers, on("vulkan").error()
    return timers, np.nan


def measure(cases: list[Case], out: Path, arguments: argparse.Namespace) -> None:
    """Print a row for each case, and the means."""
    exports = sorted({(model, batch) for _, batch, model in cases})
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as processes:
        folders = {it: processes.submit(export, *it, out) for it in exports}
    ratios: dict[str, dict[Case, float]] = {arguments.native: {}, "WebGPU": {}}
    with ExitStack() as peers, ThreadPoolExecutor(len(cases)) as threads:
        jobs = [(case, folders[case[2], case[1]].result(), arguments, peers) for case in cases]
        prepared = list(threads.map(lambda job: prepare(*job), jobs))
        columns = ["ms", arguments.native, "ratio", "with copies", "WebGPU", "ratio", "error"]
        table = console.Table("precision", "batch", "model", *columns)
        for case, (timers, error) in zip(cases, prepared, strict=True):
            times, cells = interleave(timers, arguments.rounds, arguments.seconds), []
            pairs = [("vulkan", "native"), ("copying", "webgpu")]
            for (ours, theirs), found in zip(pairs, ratios.values(), strict=True):
                if theirs in times:
                    found[case] = times[ours] / times[theirs]
                cells += [times.get(ours), times.get(theirs), found.get(case)]
            table.row(*case, *cells, f"{error:.1e}")
    print()
    for peer, found in ratios.items():
        for (precision, batch), group in groupby(found, lambda case: case[:2]):
            summary = console.summary({case[2]: found[case] for case in group})
            print(f"{precision}, batch {batch}, beside {peer}: {summary}")


def main() -> None:
    """Print the table."""
    parser = console.parser("vulkan", __doc__, [*NETWORKS, "ocr_detect", "ocr_read"], USUAL)
    add = parser.add_argument
    add("--batch", nargs="+", type=console.positive, default=[1, 32])
    add("--precision", nargs="+", choices=["f32", "f16"], default=["f32", "f16"])
    add("--native", default="cuda", help="the device that Vulkan is held against")
    console.add_timing_options(parser)
    # Each of Pumice's turns loads the model anew, and a GPU's times are steady.
    parser.set_defaults(rounds=2)
    arguments = parser.parse_args()
    cases = list(product(arguments.precision, arguments.batch, arguments.models))
    with tempfile.TemporaryDirectory() as scratch:
        measure(cases, Path(scratch), arguments)


if __name__ == "__main__":
    main()
