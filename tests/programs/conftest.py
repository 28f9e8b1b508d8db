"""The fixture that every test takes."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.programs.harness")

from .harness import ONNX_RUNTIME, PUMICE, Runtime, Runtimes  # noqa: E402


@pytest.fixture
def runtimes(tmp_path: Path) -> Runtimes:
    """Give ONNX Runtime and Pumice, each with an empty working folder."""
    return Runtimes(Runtime(ONNX_RUNTIME, tmp_path), Runtime(PUMICE, tmp_path))
