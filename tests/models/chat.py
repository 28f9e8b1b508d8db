"""Judge the builder's decoders: their logits, their greedy tokens, and the chat example."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.bench.library import Runtime
from tests.bench.runtimes import RunError

from . import decoders
from .cache import RELEASE_BINARY, ROOT
from .generation import Decoder, OnOnnxRuntime, OnPumice
from .layout import Array
from .tasks import expect

# Starts Pumice on so many threads.
Start = Callable[[int], Runtime]

EXAMPLE = ROOT / "ffi/examples/chat.py"
PROMPTS = ("Why is the sky blue?", "Write a story about a lighthouse.", "Sort a list in Python.")
GREEDY_TOKENS = 24
# The tokens of each step. They outgrow the sliding windows, and Phi-3's short rotary table.
STEPS = (5, 1, 1, 14, 1, 1, 1, 1, 1, 3, 1)
# Of the step's largest logit.
TOLERANCE = 1e-5
# The second question makes sense only after the first.
TURNS = {"What is the capital of France?": "Paris", "And of Germany?": "Berlin"}


def stepped(decoder: Decoder, steps: Sequence[list[int]]) -> list[Array]:
    """Load a decoder, and give the logits of each step."""
    decoder.load()
    return [decoder.step(tokens).copy() for tokens in steps]


def same_logits(start: Start, name: str) -> None:
    """Check a family's small model over a prompt, single tokens, and several at once."""
    folder, rows = decoders.seeded(name), 64
    tokens = np.random.default_rng(0).integers(3, decoders.SMALL["vocab_size"], size=sum(STEPS))
    parts = [slice(*ends) for ends in pairwise(np.cumsum([0, *STEPS]))]
    steps = [tokens[part].tolist() for part in parts]
    if decoders.FAMILIES[name].runs_on_onnx_runtime:
        wanted = stepped(OnOnnxRuntime(folder, rows), steps)
    else:
        with torch.no_grad():
            logits = decoders.seeded_network(name)(torch.tensor(tokens[None])).logits[0].numpy()
        wanted = [logits[part] for part in parts]
    found = stepped(OnPumice(folder, rows, partial(start, 2)), steps)
    for step, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()
        if not error <= TOLERANCE:
            raise ValueError(f"the logits of step {step} are off by {error:.1e} of the largest")


def same_tokens(start: Start) -> None:
    """Check that SmolLM2 writes what it does on ONNX Runtime, where neither rounds activations."""
    folder, rows = decoders.smollm2(accuracy_level=0), 128
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]

    def replies(decoder: Decoder) -> list[list[str]]:
        decoder.load()
        written = []
        for prompt in prompts:
            decoder.length = 0
            tokens = decoder.continue_greedily(prompt, GREEDY_TOKENS)
            written.append(tokenizer.convert_ids_to_tokens(tokens))
        return written

    wanted = replies(OnOnnxRuntime(folder, rows))
    for threads in (1, 2):
        expect(replies(OnPumice(folder, rows, partial(start, threads))), wanted)


def example_answers(library: Path, device: str) -> None:
    """Check that the example answers over two turns, and then says that its context is full."""
    flags = ["--library", library, "--device", device, "--context", 128]
    command = [str(word) for word in (sys.executable, EXAMPLE, decoders.smollm2(), *flags)]
    lines = "\n".join([*TURNS, "Again? " * 128])
    ended = subprocess.run(command, input=lines, capture_output=True, text=True, check=False)
    expect(ended.stderr.splitlines()[-1:], ["The context of 128 tokens is full."])
    expect(ended.returncode, 1)
    for reply, answer in zip(ended.stdout.strip().splitlines(), TURNS.values(), strict=True):
        if answer not in reply:
            raise ValueError(f"expected {answer!r} in {reply!r}")


def main() -> int:
    """Run the checks that the command line names, and return the exit status."""
    names = [*decoders.FAMILIES, "greedy", "example"]
    parser = argparse.ArgumentParser(prog="python -m tests.models.chat", description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--library", type=Path, default=RELEASE_BINARY.with_name("libpumice.so"))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    library, device = arguments.library.resolve(), arguments.device

    def start(threads: int) -> Runtime:
        return Runtime(library, {"device": device, "threads": str(threads)})

    checks = {name: partial(same_logits, start, name) for name in decoders.FAMILIES}
    checks["greedy"] = partial(same_tokens, start)
    checks["example"] = partial(example_answers, library, device)

    failures = 0
    for name in arguments.checks:
        try:
            checks[name]()
            print(f"ok      {name}")
        except (ValueError, OSError, RunError) as error:
            print(f"FAILED  {name}: {error}")
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
