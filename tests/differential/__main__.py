"""Hold Pumice against ONNX Runtime on seeded random graphs."""

import argparse
import multiprocessing
import shutil
import subprocess
import sys
from pathlib import Path

from tests.models.cache import CACHE, RELEASE_BINARY

from .cases import write_cases

# As shares of each output's largest value. That of f16 is two roundings.
TOLERANCES = {"f32": 3e-4, "f16": 2e-3}


def write_apart(seed: int, out: Path) -> bool:
    """Write a seed's cases in a process of their own. False if ONNX Runtime kills that."""
    process = multiprocessing.get_context("fork").Process(target=write_cases, args=(seed, out))
    process.start()
    process.join()
    if process.exitcode == 1:
        sys.exit(f"seed {seed} could not be written")
    return process.exitcode == 0


def main() -> None:
    """Write the cases, and run them on each device."""
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    parser.add_argument("--out", type=Path, default=CACHE / "differential", help="for the cases")
    parser.add_argument("--pumice", type=Path, default=RELEASE_BINARY, help="the command to judge")
    parser.add_argument("--devices", nargs="*", default=["cpu", "portable"])
    arguments = parser.parse_args()

    for kind in TOLERANCES:
        shutil.rmtree(arguments.out / kind, ignore_errors=True)
    seeds = range(arguments.first, arguments.first + arguments.count)
    crashes = sum(not write_apart(seed, arguments.out) for seed in seeds)
    print(f"ONNX Runtime crashed on {crashes} of {len(seeds)} graphs")

    failures = 0
    for kind, tolerance in TOLERANCES.items():
        folder = arguments.out / kind
        if len(list(folder.glob("*"))) < arguments.count // 2:
            sys.exit(f"ONNX Runtime judged fewer than half of the graphs in {kind}")
        for device in arguments.devices:
            flags = [f"--device={device}", f"--tolerance={tolerance}"]
            command = [arguments.pumice, "test", folder, *flags]
            ended = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            lines = [line for line in ended.stdout.splitlines() if not line.startswith("passed")]
            print(kind, *lines, sep="\n")
            failures += ended.returncode != 0
    sys.exit(failures)


if __name__ == "__main__":
    main()
