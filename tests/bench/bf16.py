"""Time `bf16_enable` on the CPU beside Pumice's own f32 and OpenVINO's bf16."""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean

from tests.models import catalogue
from tests.models.catalogue import FURTHER, Variant

from . import console
from .runtimes import Pumice, start_peer, timer
from .timing import interleave

MODELS = ("resnet50", "vit", "minilm", *FURTHER)


def compare(data_set: Path, arguments: argparse.Namespace) -> tuple[float, float, float, float]:
    """Return the median times in bf16, in f32 and of OpenVINO, and then the error in bf16."""
    half, full = (
        Pumice(arguments.pumice, data_set, console.cpu_flags(arguments.threads, options))
        for options in (["bf16_enable=1", *arguments.option], arguments.option)
    )
    with start_peer("openvino-bf16", data_set, arguments.threads) as peer:
        timers = {"bf16": timer(half), "f32": timer(full), "peer": timer(peer)}
        times = interleave(timers, arguments.rounds, arguments.seconds)
    return times["bf16"], times["f32"], times["peer"], half.error()


def main() -> int:
    """Print the table, and return the exit status."""
    parser = console.parser("bf16", __doc__, catalogue.names(Variant()), MODELS)
    parser.add_argument("--threads", type=console.positive, default=2)
    console.add_timing_options(parser)
    arguments = parser.parse_args()
    folders = {name: catalogue.provide(name, Variant()) for name in arguments.models}

    table = console.Table("Model", "bf16", "f32", "Ratio", "OpenVINO's bf16", "Ratio", "Error")
    ratios = []
    for model, folder in folders.items():
        half, full, peer, error = compare(folder / "test_data_set_0", arguments)
        ratios.append((half / full, half / peer))
        table.row(model, half, full, half / full, peer, half / peer, f"{error:.1e}")
    to_full, to_peer = map(geometric_mean, zip(*ratios, strict=True))
    table.row("Geometric mean", "", "", to_full, "", to_peer, "")
    return 0


if __name__ == "__main__":
    sys.exit(main())
