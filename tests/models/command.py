"""Running and calibrating models through the `pumice` command."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .cache import RELEASE_BINARY
from .layout import Tensors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--pumice` and `--device`, which a `Command` is made from."""
    parser.add_argument("--pumice", type=Path, default=RELEASE_BINARY, help="the command to judge")
    parser.add_argument("--device", default="cpu")


def table_option(table: Path) -> str:
    """Give the option that names a calibration table."""
    return f"migraphx_int8_calibration_table_name={table}"


@dataclass(frozen=True)
class Command:
    """The command, on one device. A failure raises `subprocess.CalledProcessError`."""

    binary: Path
    device: str = "cpu"

    def call(self, *words: object) -> bytes:
        """Run a subcommand, and give what it prints."""
        command = [str(word) for word in (self.binary, *words, "--device", self.device)]
        return subprocess.check_output(command)

    def run(self, folder: Path, inputs: Tensors, options: Sequence[str] = ()) -> Tensors:
        """Return the outputs of a folder's model, under `options` of the form `KEY=VALUE`."""
        with tempfile.TemporaryDirectory() as scratch:
            given, returned = Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")
            np.savez(given, allow_pickle=False, **inputs)
            flags = [f"--option={option}" for option in options]
            self.call("run", folder / "model.onnx", "-i", given, "-o", returned, *flags)
            with np.load(returned) as outputs:
                return dict(outputs)

    def median_ms(self, folder: Path, options: Sequence[str] = ()) -> float:
        """Time a folder's model on the first of its `samples/`."""
        flags = ["-i", min((folder / "samples").iterdir()), "--repeat=9", "--json"]
        flags += [f"--option={option}" for option in options]
        return float(json.loads(self.call("run", folder / "model.onnx", *flags))["median_ms"])

    def calibrate(self, folder: Path, table: Path, *flags: str) -> str:
        """Write a table from a folder's model and `samples/`, and give the option that names it."""
        model, samples = folder / "model.onnx", folder / "samples"
        self.call("calibrate", model, "--data", samples, "-o", table, *flags)
        return table_option(table)
