"""A Llama of the hub as llama.cpp's Q4_0, for timing alone: it has no vocabulary."""

import json
import subprocess
from pathlib import Path
from statistics import median

import gguf
from safetensors.torch import load_file

from tests.models.cache import CACHE, make_folder
from tests.models.sources import hub_file

from .decoder_worker import CACHED, PROMPT, TOKENS


def quantized(repository: str, tools: Path) -> Path:
    """Give the file. Every matrix is in 4 bits, as in the builder's: the embeddings too."""

    def fill(folder: Path) -> None:
        config = json.loads(hub_file(repository, "config.json").read_text())
        writer = gguf.GGUFWriter(folder / "f32.gguf", "llama")
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_vocab_size(config["vocab_size"])
        writer.add_tokenizer_model("no_vocab")
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, tensor in load_file(hub_file(repository, "model.safetensors")).items():
            own_name = names.get_name(name, try_suffixes=[".weight"])
            writer.add_tensor(str(own_name), tensor.float().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        command = [
            str(tools.resolve() / "llama-quantize"),
            "--pure",
            "f32.gguf",
            "q4_0.gguf",
            "Q4_0",
        ]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (folder / "f32.gguf").unlink()

    return make_folder(CACHE / "gguf" / Path(repository).name, fill) / "q4_0.gguf"


def measure(repository: str, tools: Path, threads: int) -> dict[str, float]:
    """Give the figures of `decoder_worker` that llama-bench has, in milliseconds."""
    model = quantized(repository, tools)

    def median_ms(*test: object) -> float:
        flags = ["-m", model, "-t", threads, "-r", 3, "-o", "json", *test]
        command = [str(word) for word in (tools / "llama-bench", *flags)]
        (report,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return float(median(report["samples_ns"])) / 1e6

    figures = {
        f"token_{cached}": median_ms("-p", 0, "-n", TOKENS, "-d", cached) / TOKENS
        for cached in CACHED
    }
    return figures | {"prompt": median_ms("-p", PROMPT, "-n", 0)}
