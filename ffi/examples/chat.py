"""Chat with a model from onnxruntime-genai's builder, through Pumice's C API.

Each line of the standard input is one turn. Needs numpy, transformers and jinja2, but no PyTorch.
"""

import argparse
import json
import sys
from ctypes import CDLL, Structure, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer, TextStreamer

MAX_RANK, HOST = 12, 0
DTYPES = {1: np.float32, 6: np.int32, 7: np.int64, 10: np.float16}
# A long prompt goes in by parts, since each of its tokens gets a row of logits.
PART = 128


class Port(Structure):
    """`pumice_port`."""

    _fields_ = (
        ("name", c_char_p), ("dtype", c_int32), ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK), ("axis_names", c_char_p * MAX_RANK),
    )  # fmt: skip


class Tensor(Structure):
    """`pumice_tensor`."""

    _fields_ = (
        ("name", c_char_p), ("dtype", c_int32), ("memory", c_int32), ("rank", c_size_t),
        ("shape", c_size_t * MAX_RANK), ("data", c_void_p), ("size", c_size_t),
    )  # fmt: skip


def tensor(port: Port, array: Any) -> Tensor:
    """Describe a row-major array, which the caller keeps."""
    data = array.ctypes.data
    return Tensor(port.name, port.dtype, HOST, array.ndim, array.shape, data, array.nbytes)


class Decoder:
    """A model, and the cache of one sequence of up to `rows` tokens."""

    def __init__(self, library: str, device: str, folder: Path, config: Any, rows: int) -> None:
        self.library, self.names = CDLL(library), config["inputs"]
        self.library.pumice_last_error.restype = c_char_p
        options = self.make("options_new")
        self.call("options_set", options, b"device", device.encode())
        runtime = self.make("runtime_new", options)
        model = self.make("model_open", runtime, bytes(folder / config["filename"]))
        self.context = self.make("context_new", model)
        self.ports, self.logits = {}, Port()
        for index in range(self.library.pumice_model_input_count(model)):
            self.call("model_input", model, c_size_t(index), byref(port := Port()))
            self.ports[port.name.decode()] = port
        # The builder puts the logits first.
        self.call("model_output", model, c_size_t(0), byref(self.logits))
        if self.logits.dtype not in DTYPES:
            sys.exit("This example takes only models that compute in f32 or f16.")

        # The sizes that the builder leaves open. Any other is the number of rows.
        sizes = {b"batch_size": 1, b"kv_cache_dim": config["head_size"]}
        if window := config.get("sliding_window"):
            sizes[b"past_sliding_length"] = window["window_size"] + PART
        successors = {
            pattern % layer: config["outputs"][key.replace("past", "present")] % layer
            for key, pattern in self.names.items()
            if key.startswith("past_") and key.endswith("_names")
            for layer in range(config["num_hidden_layers"])
        }
        self.buffers, self.past, self.present = [], [], []
        for name in self.ports.keys() & successors:
            port = self.ports[name]
            axes = zip(port.shape[: port.rank], port.axis_names, strict=False)
            shape = [size if size >= 0 else sizes.get(axis, rows) for size, axis in axes]
            past = tensor(port, np.empty(shape, DTYPES[port.dtype]))
            # A buffer is in the GPU's memory, or with no GPU in the host's.
            self.buffers.append(self.make("buffer_new", runtime, c_size_t(past.size)))
            self.call("buffer_attach", self.buffers[-1], byref(past))
            self.past.append(past)
            # An output that is given an input's memory is updated in place.
            self.present.append(Tensor.from_buffer_copy(past))
            self.present[-1].name = successors[name].encode()
        self.clear()

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function that returns a status."""
        if getattr(self.library, f"pumice_{name}")(*arguments) != 0:
            sys.exit(self.library.pumice_last_error().decode())

    def make(self, name: str, *arguments: Any) -> c_void_p:
        """Call a function that makes a handle, which here lasts as long as the process."""
        self.call(name, *arguments, byref(handle := c_void_p()))
        return handle

    def clear(self) -> None:
        """Empty the cache."""
        self.cached: list[int] = []
        for buffer, past in zip(self.buffers, self.past, strict=True):
            self.call("buffer_write", buffer, bytes(past.size), c_size_t(past.size))

    def step(self, tokens: list[int]) -> Any:
        """Add tokens to the cache, and give the logits after the last."""
        places = range(len(self.cached), len(self.cached) + len(tokens))
        values = {"input_ids": tokens, "attention_mask": [1] * places.stop, "position_ids": places}
        inputs, arrays = list(self.past), []
        for role in values.keys() & self.names:
            port = self.ports[self.names[role]]
            # Models that also see images take three coordinates, which for text are equal.
            leading = (3, 1, 1) if port.rank == 3 else (1, 1)
            arrays.append(np.tile(np.array(values[role], DTYPES[port.dtype]), leading))
            inputs.append(tensor(port, arrays[-1]))
        logits = np.empty((len(tokens), self.logits.shape[2]), DTYPES[self.logits.dtype])
        given = (Tensor * len(inputs))(*inputs)
        wanted = (Tensor * (1 + len(self.present)))(tensor(self.logits, logits), *self.present)
        counts = c_size_t(len(given)), c_size_t(len(wanted))
        self.call("context_run", self.context, given, counts[0], wanted, counts[1], None)
        self.cached += tokens
        return logits[wanted[0].shape[1] - 1]

    def predict(self, tokens: list[int]) -> Any:
        """Give the logits after a whole sequence, running only what the cache lacks."""
        # Some templates rewrite earlier turns, and some kinds of state cannot be wound back.
        if tokens[:-1][: len(self.cached)] != self.cached:
            self.clear()
        for start in range(len(self.cached), len(tokens), PART):
            logits = self.step(tokens[start : start + PART])
        return logits


def main() -> None:
    """Answer each line, until the input ends or the context is full."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="where genai_config.json is")
    add("--device", default="auto")
    add("--context", type=int, default=2048, metavar="N", help="the most tokens of the whole chat")
    add("--temperature", type=float, default=0, help="0 takes the likeliest token")
    add("--library", default="libpumice.so", metavar="PATH")
    arguments = parser.parse_args()
    folder = arguments.folder
    if arguments.context < 1 or not arguments.temperature >= 0:
        parser.error("the context must be positive, and the temperature must not be negative")
    try:
        config = json.loads((folder / "genai_config.json").read_text())["model"]
        rows = min(arguments.context, config["context_length"])
        decoder = Decoder(arguments.library, arguments.device, folder, config["decoder"], rows)
    except OSError as error:
        sys.exit(str(error))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    streamer = TextStreamer(tokenizer, skip_special_tokens=True)
    random, messages = np.random.default_rng(), []

    while True:
        if sys.stdin.isatty():
            print("> ", end="", flush=True)
        if not (line := sys.stdin.readline()):
            return
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        reply: list[int] = []
        while len(prompt) + len(reply) <= rows:
            logits = decoder.predict(prompt + reply)
            # The largest logit after Gumbel noise is a sample of their softmax.
            token = int(np.argmax(logits + arguments.temperature * random.gumbel(size=len(logits))))
            if token in np.ravel(config["eos_token_id"]):
                break
            reply.append(token)
            streamer.put(np.array([token]))
        streamer.end()
        if len(prompt) + len(reply) > rows:
            sys.exit(f"The context of {rows} tokens is full.")
        messages.append({"role": "assistant", "content": tokenizer.decode(reply)})


if __name__ == "__main__":
    main()
