"""npm's onnxruntime-node, which links to the C library in its package by RUNPATH."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from . import material
from .harness import DEMO, DRIVERS, INSTALLED, LIBRARIES, Runtime, Runtimes, assert_close

MODEL = DEMO / "model.onnx"
TOLERANCE = 1e-5


def classify(runtime: Runtime, model: Path, **options: object) -> Any:
    """Run a model on the demo's pictures, with these session options."""
    runtime.variables["NODE_PATH"] = str(INSTALLED / "node_modules")
    if runtime.is_pumice:
        runtime.variables["LD_LIBRARY_PATH"] = str(LIBRARIES)
    pictures = runtime.folder / "pictures.f32"
    material.shape_pictures().tofile(pictures)
    command = ("node", DRIVERS / "classify.cjs", model, pictures, json.dumps(options))
    return json.loads(runtime.run(command, models=1))


def test_gives_the_same_metadata_and_probabilities(runtimes: Runtimes) -> None:
    wanted, found = (classify(each, MODEL) for each in runtimes)
    assert np.argmax(wanted["probabilities"], 1).tolist() == [*material.SHAPES.values()]
    assert found["metadata"] == wanted["metadata"]
    assert_close(found["probabilities"], wanted["probabilities"], TOLERANCE)


def test_profiling_writes_a_trace_of_each_run_and_its_nodes(runtimes: Runtimes) -> None:
    for each in runtimes:
        classify(each, MODEL, enableProfiling=True, profileFilePrefix="trace")
        (trace,) = each.folder.glob("trace*.json")
        events = json.loads(trace.read_bytes())
        runs = [event for event in events if event["name"] == "model_run"]
        nodes = [event for event in events if event["cat"] == "Node"]
        assert len(runs) == len(material.SHAPES)
        for run in runs:
            assert any(0 <= node["ts"] - run["ts"] <= run["dur"] for node in nodes)
        assert all(node["ph"] == "X" and node["args"]["op_name"] for node in nodes)


def test_the_optimised_model_gives_the_same_probabilities(runtimes: Runtimes) -> None:
    wanted = classify(runtimes.reference, MODEL)["probabilities"]
    for each in runtimes:
        saved = each.folder / "optimised.onnx"
        classify(each, MODEL, optimizedModelFilePath=str(saved))
        assert_close(classify(each, saved)["probabilities"], wanted, TOLERANCE)
