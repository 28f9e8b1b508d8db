"""faster-whisper's voice detector, on the Python package."""

from pathlib import Path

import pytest

from . import material
from .harness import Runtimes, assert_close


# It asks for the CPU provider by name, so only the environment can send it to the GPU.
@pytest.mark.parametrize("device", ["cpu", "rocm"])
def test_finds_the_same_speech(runtimes: Runtimes, tmp_path: Path, device: str) -> None:
    if device == "rocm":
        runtimes.pumice.add_gpu()
        runtimes.pumice.options["device"] = device
    sound = material.recording(tmp_path, sentences=2)
    wanted, found = (each.python("find_speech.py", sound, models=1) for each in runtimes)
    assert len(wanted["spans"]) == 2
    assert found["spans"] == wanted["spans"]
    assert_close(found["likelihoods"], wanted["likelihoods"], 1e-5)
