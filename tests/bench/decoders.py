"""Time SmolLM2 in 4 bits beside ONNX Runtime and llama.cpp, and Whisper's merged decoder."""

import argparse
import json
import sys
from pathlib import Path
from statistics import median

from tests.models import catalogue, decoders
from tests.models.cache import RELEASE_BINARY

from . import console, llama_cpp
from .decoder_worker import CACHED, PROMPT, TOKENS
from .runtimes import json_of

FIGURES = {
    **{f"token_{cached}": f"A token after {cached:,}, ms" for cached in CACHED},
    "prompt": f"A prompt of {PROMPT}, ms",
    "load": "Load, ms",
    "resident": "Peak memory, MiB",
    "whisper": "A token of Whisper, ms",
}


def one_round(arguments: argparse.Namespace, threads: int) -> dict[str, dict[str, float]]:
    """Give each runtime a turn, in new processes."""
    chat = arguments.model or decoders.smollm2()
    whisper = catalogue.provide("whisper_decoder", catalogue.Variant())
    options = json.dumps({"device": "cpu", "threads": str(threads)})

    def figures(library: str) -> dict[str, float]:
        worker = [sys.executable, "-m", "tests.bench.decoder_worker"]
        own = json_of([*worker, str(chat), str(arguments.rows), library, options])
        return own | json_of([*worker, str(whisper), "0", library, options])

    found = {"pumice": figures(str(arguments.library)), "onnxruntime": figures("onnxruntime")}
    if arguments.llama_cpp and not arguments.model:
        found["llama.cpp"] = llama_cpp.measure(decoders.SMOLLM2, arguments.llama_cpp, threads)
    return found


def main() -> None:
    """Print a table for each number of threads."""
    parser = argparse.ArgumentParser(prog="python -m tests.bench.decoders", description=__doc__)
    add = parser.add_argument
    add("--library", type=Path, default=RELEASE_BINARY.with_name("libpumice.so"))
    add("--llama-cpp", type=Path, metavar="FOLDER", help="where llama-bench and llama-quantize are")
    add("--model", type=Path, metavar="FOLDER", help="another of the builder's, in SmolLM2's place")
    add("--rows", type=console.positive, default=max(CACHED) + TOKENS, help="those of the KV cache")
    add("--threads", type=console.positive, nargs="+", default=[1, 2])
    add("--rounds", type=console.positive, default=3)
    arguments = parser.parse_args()

    for threads in arguments.threads:
        rounds = [one_round(arguments, threads) for _ in range(arguments.rounds)]
        medians = {
            runtime: {key: median(each[runtime][key] for each in rounds) for key in figures}
            for runtime, figures in rounds[0].items()
        }
        ours = medians["pumice"]
        print(f"\nThreads: {threads}. The cache is {ours['cache']:.1f} MiB.\n")
        table = console.Table("", "Pumice", "ONNX Runtime", "Ratio", "llama.cpp", "Ratio")
        for key, heading in FIGURES.items():
            cells: list[console.Cell] = [ours[key]]
            for peer in ("onnxruntime", "llama.cpp"):
                theirs = medians.get(peer, {}).get(key)
                cells += [theirs, theirs and ours[key] / theirs]
            table.row(heading, *cells)


if __name__ == "__main__":
    main()
