"""ONNX's node tests, run by its own harness through `pumice.backend`."""

import unittest
from pathlib import Path
from typing import Any

import onnx
import pumice.backend
import pytest
from onnx.backend.test import runner
from onnx.backend.test.loader import load_model_tests

from .compare import assert_same
from .graphs import f32, parse

EXCEPTIONS = Path(__file__).parents[2] / "host/tests/operators/exceptions.txt"
NAMES = {case.name for case in load_model_tests(kind="node")}
# The Rust tests check that each of these ends as it is listed.
LISTED = {line.strip() for line in EXCEPTIONS.read_text().splitlines() if line.startswith(" ")}


class Runner(runner.Runner):
    """Compares sequences tensor by tensor. ONNX's ignores their length, and fails on a scalar."""

    @classmethod
    def assert_similar_outputs(
        cls, ref_outputs: Any, outputs: Any, *more: Any, **named: Any
    ) -> None:
        """Check two lists of values."""
        for expected, actual in zip(ref_outputs, outputs, strict=True):
            assert type(actual) is type(expected)
            if isinstance(expected, list):
                cls.assert_similar_outputs(expected, actual, *more, **named)
            else:
                super().assert_similar_outputs([expected], [actual], *more, **named)


@pytest.fixture(scope="module")
def harness() -> Any:
    """Make ONNX's class of node tests. Its other classes download models."""
    backend: Any = pumice.backend
    return Runner(backend).test_cases["OnnxBackendNodeModelTest"]()


@pytest.mark.parametrize("name", sorted(NAMES - LISTED))
def test_a_node_test_passes(harness: Any, name: str) -> None:
    try:
        getattr(harness, f"{name}_cpu")()
    except unittest.SkipTest as reason:
        pytest.fail(f"skipped: {reason}")


def test_all_but_thirty_node_tests_are_required_to_pass() -> None:
    assert len(NAMES) == 1765
    assert len(NAMES - LISTED) >= 1735


def test_a_model_runs_from_a_proto_bytes_or_a_path_on_a_list_or_one_array(tmp_path: Path) -> None:
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.save(model, tmp_path / "model.onnx")
    x = f32([1, -2])
    for source in (model, model.SerializeToString(), str(tmp_path / "model.onnx")):
        assert_same(pumice.backend.prepare(source, "CPU").run([x]), [-x])
        assert_same(pumice.backend.run(source, x), [-x])
