"""Frigate's calls, on the Python package."""

from pathlib import Path
from typing import Any

import numpy as np

from . import material
from .harness import DEMO, Runtimes, assert_close, compiled_models


def detect(runtimes: Runtimes, folder: Path, kind: str, models: int | None) -> Any:
    """Check that both give the same for a kind of model, and give Frigate's choice on Pumice."""
    np.save(folder / "pictures.npy", material.shape_pictures())
    arguments = (DEMO / "model.onnx", folder / "pictures.npy", kind)
    wanted, found = (each.python("frigate.py", *arguments, models=models) for each in runtimes)
    assert np.argmax(wanted["probabilities"], 1).tolist() == [*material.SHAPES.values()]
    assert found["width"] == wanted["width"]
    assert_close(found["probabilities"], wanted["probabilities"], 1e-5)
    return found["provider"]


def test_the_detector_takes_the_gpu_and_fills_its_cache(runtimes: Runtimes, tmp_path: Path) -> None:
    runtimes.pumice.add_gpu()
    assert detect(runtimes, tmp_path, "detector", None) == "MIGraphXExecutionProvider"
    assert len(compiled_models(runtimes.pumice.folder / "model_cache/migraphx")) == 1


def test_a_model_kept_from_migraphx_still_takes_the_gpu(runtimes: Runtimes, tmp_path: Path) -> None:
    runtimes.pumice.add_gpu()
    assert detect(runtimes, tmp_path, "complex", 1) == "ROCMExecutionProvider"


def test_the_detector_takes_the_cpu_without_a_gpu(runtimes: Runtimes, tmp_path: Path) -> None:
    assert detect(runtimes, tmp_path, "detector", 1) == "CPUExecutionProvider"
