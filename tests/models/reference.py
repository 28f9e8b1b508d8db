"""ONNX Runtime on the CPU, as the source of expected outputs."""

import os
from pathlib import Path

import numpy as np
import onnxruntime

from .layout import Tensors, write_tensors


class Reference:
    """Runs a folder's `model.onnx` and records the runs as its data sets."""

    def __init__(self, folder: Path, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        # The variable that limits PyTorch; zero takes every core.
        options.intra_op_num_threads = threads or int(os.environ.get("OMP_NUM_THREADS", "0"))
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, providers=["CPUExecutionProvider"]
        )
        self.folder = folder
        self.recorded = 0

    def run(self, inputs: Tensors) -> Tensors:
        """Return every output, in the graph's order."""
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))

    def record(self, inputs: Tensors) -> Tensors:
        """Run, and write the inputs and outputs as the next data set."""
        outputs = self.run(inputs)
        for name, array in outputs.items():
            if not np.isfinite(array).all():
                raise ValueError(f"{name} is not finite, so it cannot be matched")
        data_set = self.folder / f"test_data_set_{self.recorded}"
        order = [declared.name for declared in self.session.get_inputs()]
        write_tensors(data_set, "input", {name: inputs[name] for name in order})
        write_tensors(data_set, "output", outputs)
        self.recorded += 1
        return outputs
