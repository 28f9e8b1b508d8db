"""The runtimes under measurement, each in a process of its own."""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tests.models.cache import ROOT
from tests.models.layout import read_tensors, tensor_files

from .timing import Timer

Report = dict[str, Any]


class RunError(Exception):
    """A runtime refused a model, failed on it, or answered wrongly."""


def json_of(command: Sequence[str]) -> Report:
    """Run a command and parse its output."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RunError(
            done.stderr.strip() or done.stdout.strip() or f"exit status {done.returncode}"
        )
    report: Report = json.loads(done.stdout)
    return report


@dataclass
class Pumice:
    """`pumice run` on one data set. Each measurement is a new process."""

    binary: Path
    data_set: Path
    flags: Sequence[str]

    def command(self, repeat: int) -> list[str]:
        """Give the command that times `repeat` runs."""
        command = [str(self.binary), "run", str(self.data_set.parent / "model.onnx")]
        for file in tensor_files(self.data_set, "input"):
            command += ["-i", f"{onnx.load_tensor(file).name}={file}"]
        return [*command, *self.flags, "--repeat", str(repeat), "--json"]

    def measure(self, repeat: int) -> Report:
        """Return its report, with `median_ms` and `load_ms`."""
        return json_of(self.command(repeat))

    def measure_memory(self, repeat: int) -> Report:
        """Return its report, with the whole process's peak as `resident_bytes`."""
        launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("resident.py"))]
        return json_of([*launcher, *self.command(repeat)])

    def error(self) -> float:
        """Give the length of the first output's difference from the reference, over its length."""
        name, expected = next(iter(read_tensors(self.data_set, "output").items()))
        with tempfile.NamedTemporaryFile(suffix=".npz") as outputs:
            json_of([*self.command(1), "-o", outputs.name])
            with np.load(outputs.name) as found:
                return float(np.linalg.norm(found[name] - expected) / np.linalg.norm(expected))


@dataclass
class Peer:
    """A `worker` process, which keeps its model loaded between measurements."""

    process: subprocess.Popen[str]

    def ask(self, request: str) -> Report:
        """Wake it for one request. Stopped, its spinning threads take no time from the others."""
        requests, replies = self.process.stdin, self.process.stdout
        assert requests is not None
        assert replies is not None
        print(request, file=requests, flush=True)
        self.process.send_signal(signal.SIGCONT)
        reply = replies.readline()
        self.process.send_signal(signal.SIGSTOP)
        report: Report = json.loads(reply) if reply else {"error": "its process ended"}
        if "error" in report:
            raise RunError(report["error"])
        return report

    def measure(self, repeat: int) -> Report:
        """Return `median_ms`, `load_ms`, and what it has added to its process, `resident_bytes`."""
        return self.ask(str(repeat))

    def check(self) -> None:
        """Raise `RunError` unless its outputs match the data set's."""
        self.ask("check")


def timer(runtime: Pumice | Peer) -> Timer:
    """Have a runtime time its own runs."""
    return lambda repeat: float(runtime.measure(repeat)["median_ms"])


@contextmanager
def start_peer(name: str, data_set: Path, threads: int) -> Iterator[Peer]:
    """Start a peer, which ends with the block."""
    command = [sys.executable, "-m", "tests.bench.worker", name, str(data_set), str(threads)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:
        try:
            yield Peer(process)
        finally:
            process.kill()
