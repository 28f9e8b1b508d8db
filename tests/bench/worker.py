"""A peer's process: `worker PEER DATA_SET THREADS`.

Each line of input is a number of runs to time, or `check`. Each gets one line of JSON in reply.
"""

import ctypes
import importlib
import json
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

from tests.models.layout import Array, Tensors, check_match, read_tensors

from .timing import median_ms

Run = Callable[[], Sequence[Array]]

PR_SET_PDEATHSIG = 1


def load_onnxruntime(library: ModuleType, model: Path, inputs: Tensors, threads: int) -> Run:
    """Load with the defaults: every optimisation, the arena, and threads that spin."""
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = library.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def load_webgpu(library: ModuleType, model: Path, inputs: Tensors, threads: int) -> Run:
    """Load on the plug-in `onnxruntime-ep-webgpu`, with its defaults."""
    plugin = importlib.import_module("onnxruntime_ep_webgpu")
    library.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [it for it in library.get_ep_devices() if it.ep_name == plugin.get_ep_name()]
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_provider_for_devices(devices[:1], {})
    session = library.InferenceSession(model, options)
    return lambda: session.run(None, inputs)


def load_openvino(
    library: ModuleType, model: Path, inputs: Tensors, threads: int, precision: str = "f32"
) -> Run:
    """Load for latency, compiled for these very shapes and with no copies in or out."""
    core = library.Core()
    graph = core.read_model(model)
    graph.reshape({name: library.PartialShape(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        # Or else it takes fewer threads than asked where two share a core.
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


# Each name starts with that of the peer's module.
PEERS: dict[str, Callable[[ModuleType, Path, Tensors, int], Run]] = {
    "onnxruntime": load_onnxruntime,
    "onnxruntime-webgpu": load_webgpu,
    "openvino": load_openvino,
    "openvino-bf16": partial(load_openvino, precision="bf16"),
}


def status_bytes(field: str) -> int:
    """Read one of this process's memory figures."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def serve(peer: str, data_set: Path, threads: int) -> None:
    """Load the model, then answer requests until the input ends."""
    library = importlib.import_module(peer.partition("-")[0])
    inputs = {name: array.copy() for name, array in read_tensors(data_set, "input").items()}
    # The interpreter, the imported library and the inputs are not charged to the peer.
    before = status_bytes("VmRSS")
    start = time.perf_counter()
    run = PEERS[peer](library, data_set.parent / "model.onnx", inputs, threads)
    report = {"load_ms": (time.perf_counter() - start) * 1000}
    for request in sys.stdin:
        if request.strip() == "check":
            check_match(run(), read_tensors(data_set, "output"))
        else:
            report["median_ms"] = median_ms(run, int(request))
            report["resident_bytes"] = status_bytes("VmHWM") - before
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    # Kept stopped between turns, it could not notice that its driver had been killed.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    except Exception as error:
        # The peers' exceptions share no narrower base, and the driver reports them all alike.
        print(json.dumps({"error": " ".join(str(error).split())[-200:]}), flush=True)
