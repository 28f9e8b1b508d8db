"""Time Pumice beside ONNX Runtime and OpenVINO. A ratio is its time over the faster peer's."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from tests.models import catalogue
from tests.models.catalogue import FURTHER, Variant

from . import console
from .runtimes import Pumice, RunError, start_peer, timer
from .timing import interleave

USUAL = (
    *("resnet18", "resnet50", "detector", "vit", "detr", "minilm", "whisper_encoder"),
    *("ocr_detect", "ocr_read", "piper", "silero"),
)
PEER_NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
# Its ratio is mostly the cost of calling the peers from Python.
NOT_IN_MEAN = "silero"


def compare(data_set: Path, threads: int, arguments: argparse.Namespace) -> dict[str, float]:
    """Return each runtime's median time over all rounds.

    A peer that cannot run the model, or that answers wrongly, is left out with a note.
    """
    flags = console.cpu_flags(threads, arguments.option)
    timers = {"pumice": timer(Pumice(arguments.pumice, data_set, flags))}
    with ExitStack() as running:
        for name in arguments.peers:
            peer = running.enter_context(start_peer(name, data_set, threads))
            try:
                peer.check()
                timers[name] = timer(peer)
            except RunError as error:
                print(f"{name} is left out of {data_set.parent.name}: {error}", file=sys.stderr)
        return interleave(timers, arguments.rounds, arguments.seconds)


def main() -> int:
    """Print the table, and return the exit status."""
    parser = console.parser("cpu", __doc__, catalogue.names(Variant()), USUAL)
    parser.add_argument("--further", action="store_true", help=f"take {', '.join(FURTHER)}")
    parser.add_argument("--threads", nargs="+", type=console.positive, default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=PEER_NAMES, default=list(PEER_NAMES))
    parser.add_argument("--batch", type=console.positive, default=1, help="for exported models")
    console.add_timing_options(parser)
    arguments = parser.parse_args()
    variant = Variant(batch=arguments.batch)
    if arguments.further:
        arguments.models = FURTHER
    if fixed := set(arguments.models) - set(catalogue.names(variant)):
        parser.error(f"--batch does not apply to {', '.join(sorted(fixed))}")
    folders = {name: catalogue.provide(name, variant) for name in arguments.models}

    peers = [PEER_NAMES[name] for name in arguments.peers]
    groups = {count: f"{count} thread{'s' * (count > 1)}" for count in arguments.threads}
    table = console.Table(
        "Model", *(x for name in groups.values() for x in (name, *peers, "Ratio"))
    )
    ratios: dict[int, dict[str, float]] = {threads: {} for threads in groups}
    failed = False
    for model, folder in folders.items():
        cells: list[console.Cell] = []
        for threads in groups:
            try:
                times = compare(folder / "test_data_set_0", threads, arguments)
            except RunError as error:
                print(f"{model}: {error}", file=sys.stderr)
                cells += ["failed", *[None] * len(peers), None]
                failed = True
                continue
            ours = times.pop("pumice")
            ratio = ours / min(times.values()) if times else None
            if ratio and model != NOT_IN_MEAN:
                ratios[threads][model] = ratio
            cells += [ours, *map(times.get, arguments.peers), ratio]
        table.row(model, *cells)

    means = [geometric_mean(each.values()) if each else None for each in ratios.values()]
    table.row("Geometric mean", *(x for mean in means for x in ("", *[""] * len(peers), mean)))
    print()
    for threads, each in ratios.items():
        print(f"{groups[threads]}: {console.summary(each)}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
