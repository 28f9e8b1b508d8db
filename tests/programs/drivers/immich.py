"""Makes the calls of Immich's machine-learning service. Usage: immich.py FUNCTION ARGUMENT...

They are those of `machine-learning/immich_ml/sessions/`. Immich prepares a model in one process,
and serves it in another. The batch size is always pinned, to `BATCH` here.
"""

import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf, NoSuchFile

CPU, MIGRAPHX = "CPUExecutionProvider", "MIGraphXExecutionProvider"
PREFERRED = ("CUDAExecutionProvider", MIGRAPHX, "OpenVINOExecutionProvider", CPU)
PROVIDERS = [name for name in PREFERRED if name in ort.get_available_providers()]
PREPARED = Path("prepared").resolve()
BATCH = 1
REQUEST_THREADS = 3


def session_options() -> Any:
    """Give the options of every session."""
    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = PROVIDERS != [CPU]
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    if PROVIDERS == [CPU]:
        options.inter_op_num_threads, options.intra_op_num_threads = 1, 2
    # Exporters name the batch size in several ways, and a model has at most one of them.
    for name in ("batch", "DynamicDimension.0", "None"):
        options.add_free_dimension_override_by_name(name, BATCH)
    return options


def load(model: str, options: Any, fp16: str = "0") -> Any:
    """Load a model for the best provider that is listed."""
    known = {
        CPU: {"arena_extend_strategy": "kSameAsRequested"},
        MIGRAPHX: {
            "device_id": "0",
            "migraphx_model_cache_dir": str(PREPARED),
            "migraphx_fp16_enable": fp16,
        },
    }
    return ort.InferenceSession(
        model,
        providers=PROVIDERS,
        provider_options=[known[name] for name in PROVIDERS],
        sess_options=options,
        disabled_optimizers=[],
    )


def prepare(model: str) -> str:
    """Save an optimised copy for the CPU, and give its path."""
    PREPARED.mkdir()
    options = session_options()
    options.optimized_model_filepath = str(PREPARED / "model.onnx")
    for key, value in {
        "session.optimized_model_external_initializers_file_name": "model.data",
        "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
        "session.save_external_prepacked_constant_initializers": "1",
    }.items():
        options.add_session_config_entry(key, value)
    load(model, options)
    return str(PREPARED / "model.onnx")


def serve(model: str, pictures: str, fp16: str = "0") -> dict[str, Any]:
    """Load a model, warm it up, and run it on each picture from a pool of threads."""
    PREPARED.mkdir(exist_ok=True)
    options = session_options()
    session = load(model, options, fp16)
    image = session.get_inputs()[0]
    session.run(None, {image.name: np.zeros(image.shape, np.float32)})

    def classify(picture: Any) -> Any:
        return session.run(None, {image.name: picture[None]}, None)[0][0].tolist()

    with ThreadPoolExecutor(REQUEST_THREADS) as pool:
        probabilities = list(pool.map(classify, np.load(pictures)))
    described = {
        "version": [int(number) for number in ort.__version__.split(".")[:3]],
        "execution_mode": options.execution_mode.name,
        "inputs": [(each.name, each.type, each.shape) for each in session.get_inputs()],
        "outputs": [(each.name, each.type, each.shape) for each in session.get_outputs()],
        "metadata": session.get_modelmeta().custom_metadata_map,
    }
    return {"provider": PROVIDERS[0], "described": described, "probabilities": probabilities}


def refusal(model: str) -> str | None:
    """Name the error of a load, if it is one after which Immich downloads the model again."""
    try:
        load(model, session_options())
    except (InvalidProtobuf, NoSuchFile) as error:
        return type(error).__name__
    return None


TASKS: dict[str, Callable[..., Any]] = {task.__name__: task for task in (prepare, serve, refusal)}
print(json.dumps(TASKS[sys.argv[1]](*sys.argv[2:])))
