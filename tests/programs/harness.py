"""Runs a program on one runtime, and checks that this runtime, and not the other, did the work."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tests.models.cache import CACHE, ROOT

INSTALLED = CACHE / "programs"
PACKAGES = INSTALLED / "packages"
# Where `ffi/install --onnxruntime` put the C library.
LIBRARIES = INSTALLED / "prefix/lib"
DRIVERS = Path(__file__).with_name("drivers")
DEMO = ROOT / "tests/demo"

ONNX_RUNTIME, PUMICE = "onnxruntime", "pumice"
# The two runtimes share file names, so a library is told by what it holds.
SIGNATURES = {ONNX_RUNTIME: b"N11onnxruntime16InferenceSessionE", PUMICE: b"Pumice"}
# The caller's variables that would choose a runtime or a device.
NOT_INHERITED = ("LD_", "ORT_", "PUMICE_", "ROCM_", "STAND_IN_")
TIMEOUT_SECONDS = 300

Argument = str | Path


class Runtime:
    """One of the two runtimes, and the folder in which programs run on it."""

    def __init__(self, name: str, parent: Path) -> None:
        self.name = name
        self.is_pumice = name == PUMICE
        self.interpreter = INSTALLED / name / "bin/python"
        self.folder = parent / name
        self.folder.mkdir()
        self.variables = {
            "HF_HUB_OFFLINE": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            # A stand-in with no GPU hides any real one.
            "ROCM_PATH": str(CACHE / "stand-in"),
            "STAND_IN_TARGET": "none",
        }
        self.options: dict[str, Argument] = {}
        self.has_gpu = False

    def add_gpu(self) -> None:
        """Offer the stand-in GPU. Every later run must launch kernels on it."""
        self.variables["STAND_IN_TARGET"] = "gfx1103"
        self.has_gpu = True

    def python(self, driver: str, *arguments: Argument, models: int | None) -> Any:
        """Run a script of `drivers`, and give the JSON that it prints."""
        command = [self.interpreter, "-I", DRIVERS / driver, *arguments]
        return json.loads(self.run(command, models=models))

    def run(self, command: Sequence[Argument], *, models: int | None) -> str:
        """Run a program that loads so many `models`, and give what it prints.

        `models` is None for a program that names a cache folder of its own.
        """
        records = Path(tempfile.mkdtemp(prefix="records-", dir=self.folder.parent))
        compiled, report = records / "compiled", records / "stand-in"
        compiled.mkdir()
        cache = {} if models is None else {"migraphx_model_cache_dir": compiled}
        environment = {
            **{key: text for key, text in os.environ.items() if not key.startswith(NOT_INHERITED)},
            **self.variables,
            "PUMICE_OPTIONS": as_pairs(self.options | cache),
            "STAND_IN_REPORT": str(report),
            "LD_DEBUG": "files",
            "LD_DEBUG_OUTPUT": str(records / "loader"),
        }
        ended = subprocess.run(
            command,
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert ended.returncode == 0, f"the program failed on {self.name}"

        loaded = loaded_runtimes(records)
        assert set(loaded.values()) == {self.name}, loaded
        if models is not None:
            assert len(compiled_models(compiled)) == (models if self.is_pumice else 0)
        if self.has_gpu:
            counts = dict(line.split() for line in report.read_text().splitlines())
            assert any(name.startswith("launched:") for name in counts)
            assert counts["violations"] == "0"
        return ended.stdout


class Runtimes(NamedTuple):
    """Both runtimes, in the order in which tests run them."""

    reference: Runtime
    pumice: Runtime


def as_pairs(options: Mapping[str, Argument]) -> str:
    """Write options as `PUMICE_OPTIONS` takes them."""
    return ";".join(f"{key}={value}" for key, value in options.items())


def loaded_runtimes(records: Path) -> dict[Path, str]:
    """Say whose each runtime library is that the loader started, in a process or its children."""
    log = "".join(file.read_text() for file in records.glob("loader.*"))
    libraries = {Path(path) for path in re.findall(r"calling init: (/.*)", log)}
    return {
        library: name
        for library in libraries
        if re.search("onnxruntime|pumice", "/".join(library.parts[-2:]))
        for name, signature in SIGNATURES.items()
        if signature in library.read_bytes()
    }


def compiled_models(folder: Path) -> list[Path]:
    """List what Pumice has left in a cache folder: one file for each model that it prepared."""
    return sorted(folder.glob("*.pumice"))


def assert_close(found: ArrayLike, wanted: ArrayLike, tolerance: float) -> None:
    """Check that no element is off by more than `tolerance` of the largest wanted one."""
    ours, theirs = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    assert ours.shape == theirs.shape
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    print(f"off by {error:.1e} of the largest; {tolerance:.0e} is allowed")
    assert error <= tolerance
