"""Makes the calls of Frigate 0.18's ONNX detector. Usage: frigate.py MODEL PICTURES.npy KIND.

They are those of `frigate/util/model.py` and `frigate/detectors/detection_runners.py`. KIND is
`detector`, or `complex` for a model such as Jina CLIP v2, which Frigate keeps from MIGraphX and
from most optimisations.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

CPU, MIGRAPHX = "CPUExecutionProvider", "MIGraphXExecutionProvider"
CACHE = Path("model_cache/migraphx").resolve()


def choose_providers(kind: str) -> list[str]:
    """Take every provider that is listed, in the runtime's order."""
    listed = [name for name in ort.get_available_providers() if name != "AzureExecutionProvider"]
    return listed[1:] if kind == "complex" and listed[0] == MIGRAPHX else listed


def detect(model: str, pictures: str, kind: str) -> dict[str, Any]:
    """Load the model, warm it up on a black frame, and run it on each picture."""
    CACHE.mkdir(parents=True, exist_ok=True)
    known = {
        CPU: {"enable_cpu_mem_arena": False},
        MIGRAPHX: {"migraphx_model_cache_dir": str(CACHE)},
    }
    options = None
    if kind == "complex":
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    providers = choose_providers(kind)
    session = ort.InferenceSession(
        model,
        sess_options=options,
        providers=providers,
        provider_options=[known.get(name, {}) for name in providers],
    )
    image = session.get_inputs()[0]
    frames = np.load(pictures)[:, None]
    session.run(None, {image.name: np.zeros_like(frames[0])})
    outputs = [session.run(None, {image.name: frame})[0][0].tolist() for frame in frames]
    return {"provider": providers[0], "width": image.shape[3], "probabilities": outputs}


# Frigate's detectors come from a fork server, which may have imported the runtime already.
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(json.dumps(detect(*sys.argv[1:])))
