"""Steps a builder's decoder on Pumice or on ONNX Runtime, with its state bound in place."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx

from tests.bench.library import Runtime, Tensor

from .layout import Array, Tensors


def state_shapes(model: Path, rows: int) -> dict[str, tuple[list[int], np.dtype[np.generic]]]:
    """Give the shape and type of each input that is state, for a KV cache of so many `rows`."""
    graph = onnx.load(model, load_external_data=False).graph
    declared = {value.name: value.type.tensor_type for value in graph.value_info}
    open_sizes: dict[str, dict[int, int]] = {}
    for node in graph.node:
        if node.op_type == "GroupQueryAttention":
            settings = {it.name: it.i for it in node.attribute}
            head_size = declared[node.output[0]].shape.dim[2].dim_value // settings["num_heads"]
            is_sliding = settings.get("sliding_window_cache")
            own_rows = settings["local_window_size"] + 2 if is_sliding else rows
            open_sizes |= {name: {2: own_rows, 3: head_size} for name in node.input[3:5]}
    return {
        given.name: (
            [
                dim.dim_value or open_sizes.get(given.name, {}).get(axis, 1)
                for axis, dim in enumerate(given.type.tensor_type.shape.dim)
            ],
            onnx.helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type),
        )
        for given in graph.input
        if given.name.startswith("past")
    }


def output_of(state: str) -> str:
    """Name the output that replaces an input of state."""
    return "present." + state.partition(".")[2]


class Decoder(ABC):
    """One sequence, in a cache of so many `rows`."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.model = folder / "model.onnx"
        graph = onnx.load(self.model, load_external_data=False).graph
        ranks = {given.name: len(given.type.tensor_type.shape.dim) for given in graph.input}
        # Zero if the model takes no positions.
        self.position_rank = ranks.get("position_ids", 0)
        logits = graph.output[0].type.tensor_type
        self.words = logits.shape.dim[2].dim_value
        self.logits = np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(logits.elem_type))
        shapes = state_shapes(self.model, rows)
        self.state = {name: np.zeros(shape, dtype) for name, (shape, dtype) in shapes.items()}
        self.mask = np.ones((1, rows), np.int64)
        # The tokens in the cache. Lowering it takes the last ones back.
        self.length = 0

    def step(self, tokens: Sequence[int]) -> Array:
        """Add tokens, and give the logits after each. The next step overwrites those."""
        start, self.length = self.length, self.length + len(tokens)
        inputs = {"input_ids": np.array([tokens]), "attention_mask": self.mask[:, : self.length]}
        if self.position_rank:
            places = np.arange(start, self.length)[None]
            if self.position_rank == 3:
                # As for an image, the three coordinates differ.
                places = np.stack([places, places // 2, places % 5])
            inputs["position_ids"] = places
        if self.logits.shape != (1, len(tokens), self.words):
            self.logits = np.empty((1, len(tokens), self.words), self.logits.dtype)
        self.run(inputs)
        found: Array = self.logits[0]
        return found

    def continue_greedily(self, prompt: Sequence[int], count: int) -> list[int]:
        """Give the likeliest `count` tokens after a prompt, one by one."""
        tokens = [int(self.step(prompt)[-1].argmax())]
        while len(tokens) < count:
            tokens.append(int(self.step(tokens[-1:])[-1].argmax()))
        return tokens

    @abstractmethod
    def load(self) -> None:
        """Open the model, and bind its state."""

    @abstractmethod
    def run(self, inputs: Tensors) -> None:
        """Run on these inputs and the state, into `logits`."""


class OnPumice(Decoder):
    """Through the C API. Unless the runtime's device is the CPU, the state is in its memory."""

    def __init__(self, folder: Path, rows: int, start: Callable[[], Runtime]) -> None:
        super().__init__(folder, rows)
        self.start = start

    def load(self) -> None:
        """Start the runtime, and give each output of state its input's memory."""
        self.runtime = self.start()
        self.context = self.runtime.make("context_new", self.runtime.open(self.model))
        count = len(self.state)
        self.inputs = (Tensor * (count + 2 + bool(self.position_rank)))()
        self.outputs = (Tensor * (count + 1))()
        for at, (name, array) in enumerate(self.state.items()):
            self.inputs[at].point_at(name, array)
            if self.runtime.device() != "cpu":
                size = c_size_t(array.nbytes)
                buffer = self.runtime.make("buffer_new", self.runtime.handle, size)
                self.runtime.call("buffer_write", buffer, c_void_p(array.ctypes.data), size)
                self.runtime.call("buffer_attach", buffer, byref(self.inputs[at]))
            self.outputs[at] = self.inputs[at]
            self.outputs[at].name = output_of(name).encode()

    def run(self, inputs: Tensors) -> None:
        """Put the inputs after the state, and run the context."""
        for at, (name, array) in enumerate(inputs.items(), len(self.state)):
            self.inputs[at].point_at(name, array)
        self.outputs[-1].point_at("logits", self.logits)
        counts = [c_size_t(len(tensors)) for tensors in (self.inputs, self.outputs)]
        self.runtime.call(
            "context_run", self.context, self.inputs, counts[0], self.outputs, counts[1], None
        )


class OnOnnxRuntime(Decoder):
    """Through an IoBinding, as onnxruntime-genai does it."""

    def __init__(self, folder: Path, rows: int, threads: int = 0) -> None:
        # Imported here so that a process that measures Pumice holds none of it.
        import onnxruntime

        super().__init__(folder, rows)
        self.library, self.threads = onnxruntime, threads

    def load(self) -> None:
        """Make the session, and bind each state as both an input and an output."""
        options = self.library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 3
        self.session = self.library.InferenceSession(self.model, options, ["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        for name, array in self.state.items():
            value = self.library.OrtValue.ortvalue_from_numpy(array)
            self.binding.bind_ortvalue_input(name, value)
            self.binding.bind_ortvalue_output(output_of(name), value)

    def run(self, inputs: Tensors) -> None:
        """Bind the inputs and the logits, and run the session."""
        for name, array in inputs.items():
            self.binding.bind_cpu_input(name, array)
        logits = self.library.OrtValue.ortvalue_from_numpy(self.logits)
        self.binding.bind_ortvalue_output("logits", logits)
        self.session.run_with_iobinding(self.binding)
