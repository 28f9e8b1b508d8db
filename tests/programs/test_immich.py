"""Immich's calls, on the Python package."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from . import material
from .harness import DEMO, Runtimes, assert_close, compiled_models


@pytest.fixture
def pictures(tmp_path: Path) -> Path:
    """Give a file of the demo's pictures."""
    np.save(tmp_path / "pictures.npy", material.shape_pictures())
    return tmp_path / "pictures.npy"


def assert_same(found: Any, wanted: Any, tolerance: float) -> None:
    """Compare what Immich reads from a session, and the answers."""
    assert np.argmax(wanted["probabilities"], 1).tolist() == [*material.SHAPES.values()]
    assert found["described"] == wanted["described"]
    assert_close(found["probabilities"], wanted["probabilities"], tolerance)


# The second tolerance is two steps of f16 at 1.
@pytest.mark.parametrize(("fp16", "tolerance"), [("0", 1e-5), ("1", 2e-3)], ids=["f32", "f16"])
def test_takes_the_gpu_and_reuses_its_cache(
    runtimes: Runtimes, tmp_path: Path, pictures: Path, fp16: str, tolerance: float
) -> None:
    reference, pumice = runtimes
    pumice.add_gpu()
    arguments = ("serve", material.demo_with_open_batch(tmp_path), pictures, fp16)
    wanted = reference.python("immich.py", *arguments, models=None)
    inodes = set()
    for _ in range(2):
        found = pumice.python("immich.py", *arguments, models=None)
        assert found["provider"] == "MIGraphXExecutionProvider"
        assert_same(found, wanted, tolerance)
        (compiled,) = compiled_models(pumice.folder / "prepared")
        inodes.add(compiled.stat().st_ino)
    assert len(inodes) == 1


def test_prepares_a_model_for_the_cpu(runtimes: Runtimes, tmp_path: Path, pictures: Path) -> None:
    model = material.demo_with_open_batch(tmp_path)
    served = []
    for each in runtimes:
        prepared = Path(each.python("immich.py", "prepare", model, models=1))
        # Immich opens both files, to align the weights.
        assert onnx.load(prepared, load_external_data=False).graph.initializer
        assert prepared.with_suffix(".data").is_file()
        served.append(each.python("immich.py", "serve", prepared, pictures, models=1))
    wanted, found = served
    assert found["provider"] == "CPUExecutionProvider"
    assert_same(found, wanted, 1e-5)


def test_tells_a_broken_download_by_its_exception(runtimes: Runtimes, tmp_path: Path) -> None:
    cut, absent = tmp_path / "cut.onnx", tmp_path / "absent.onnx"
    cut.write_bytes((DEMO / "model.onnx").read_bytes()[:100_000])
    for each in runtimes:
        assert each.python("immich.py", "refusal", cut, models=0) == "InvalidProtobuf"
        assert each.python("immich.py", "refusal", absent, models=0) == "NoSuchFile"
