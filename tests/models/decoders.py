"""Chat models from onnxruntime-genai's builder: one real, and a small seeded one of each family."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from .cache import CACHE, make_folder

DECODERS = CACHE / "decoders"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

SMALL = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WINDOWED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 4, 4]}
LONG_ROPE = {
    "original_max_position_embeddings": 16,
    "rope_parameters": {
        "rope_type": "longrope",
        "type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1.0] * 16,
        "long_factor": [1.0 + pair / 4 for pair in range(16)],
    },
}
LINEAR_ATTENTION = {
    "head_dim": 128,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": SECTIONS | {"mrope_interleaved": True, "partial_rotary_factor": 0.25},
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
GEMMA4 = WINDOWED | {"head_dim": 32, "global_head_dim": 64, "hidden_size_per_layer_input": 0}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}


@dataclass(frozen=True)
class Family:
    """A class of transformers, and what its configuration has beyond `SMALL`."""

    architecture: str
    text: dict[str, Any] = field(default_factory=dict)
    # For a class that wraps its text model: the rest of its configuration.
    outer: dict[str, Any] | None = None
    precision: str = "int4"
    # If not, transformers is the reference, so the precision must be fp32.
    runs_on_onnx_runtime: bool = True


FAMILIES = {
    "llama": Family("LlamaForCausalLM"),
    "llama_f32": Family("LlamaForCausalLM", precision="fp32"),
    "qwen2": Family("Qwen2ForCausalLM"),
    "qwen3": Family("Qwen3ForCausalLM", {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen2_5_vl": Family(
        "Qwen2_5_VLForConditionalGeneration",
        {"rope_parameters": SECTIONS},
        {"vision_config": VISION},
    ),
    "qwen3_vl": Family(
        "Qwen3VLForConditionalGeneration",
        {"head_dim": 32, "rope_parameters": SECTIONS | {"mrope_interleaved": True}},
        {"vision_config": VISION},
    ),
    "qwen3_5": Family(
        "Qwen3_5ForConditionalGeneration", LINEAR_ATTENTION, {"vision_config": VISION}
    ),
    "qwen3_5_moe": Family(
        "Qwen3_5MoeForConditionalGeneration",
        LINEAR_ATTENTION | EXPERTS | {"shared_expert_intermediate_size": 64},
        {"vision_config": VISION},
    ),
    "phi2": Family("PhiForCausalLM", {"num_key_value_heads": 4}),
    "phi3": Family("Phi3ForCausalLM", {"original_max_position_embeddings": 256}),
    "phi3_long": Family("Phi3ForCausalLM", LONG_ROPE),
    "gemma": Family("GemmaForCausalLM", {"head_dim": 32}),
    "gemma2": Family("Gemma2ForCausalLM", WINDOWED | {"head_dim": 32}),
    "gemma3": Family("Gemma3ForCausalLM", WINDOWED | {"head_dim": 32}),
    "gemma4": Family("Gemma4UnifiedForConditionalGeneration", GEMMA4, {}),
    "gemma4_moe": Family(
        "Gemma4ForConditionalGeneration",
        # The builder rounds the root of the hidden size, so this one is a square.
        GEMMA4 | EXPERTS | {"enable_moe_block": True, "top_k_experts": 2, "hidden_size": 256},
        {},
        precision="fp32",
        # Its CPU provider has no GeGLU for experts.
        runs_on_onnx_runtime=False,
    ),
    "gpt_oss": Family(
        "GptOssForCausalLM", WINDOWED | {"head_dim": 32, "num_local_experts": 8}, precision="fp32"
    ),
}


def as_the_builder_reads(config: Any) -> None:
    """Put Gemma's settings where they were in the transformers that the builder was written for."""
    text = config.get_text_config()
    if text.model_type == "gemma3_text":
        text.rope_local_base_freq = text.rope_parameters["sliding_attention"]["rope_theta"]
        text.rope_parameters = text.rope_parameters["full_attention"]
    elif text.model_type.startswith("gemma4"):
        text.allow_global_per_layer_attribute_access = True
        config.allow_global_per_layer_attribute_access = True
        text.global_head_dim, text.num_global_key_value_heads = 64, SMALL["num_key_value_heads"]


def build(source: str, folder: Path, precision: str, options: Sequence[str]) -> None:
    """Run the builder on a model of the hub, or on a folder."""
    # Its native part must be loaded after PyTorch's, which needs the newer C++ library.
    from onnxruntime_genai.models import builder

    logging.disable(logging.INFO)
    name, path = (None, source) if Path(source).is_dir() else (source, "")
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        arguments = (name, path, str(folder), precision, "cpu", scratch)
        extra = builder.parse_extra_options(*arguments, ["hf_token=false", *options])
        as_the_builder_reads(extra["hf_details"]["hf_config"])
        builder.create_model(*arguments, **extra)


def smollm2(accuracy_level: int | None = None) -> Path:
    """Give the folder of the builder's int4 SmolLM2, with its default accuracy level or another."""
    suffix = "" if accuracy_level is None else f"_level{accuracy_level}"
    options = [] if accuracy_level is None else [f"accuracy_level={accuracy_level}"]
    folder = DECODERS / f"smollm2{suffix}"
    return make_folder(folder, lambda partial: build(SMOLLM2, partial, "int4", options))


def seeded_network(name: str) -> Any:
    """Make a family's small model in transformers."""
    family = FAMILIES[name]
    network = getattr(transformers, family.architecture)
    text = SMALL | family.text
    settings = text if family.outer is None else family.outer | {"text_config": text}
    torch.manual_seed(0)
    model = network(network.config_class(**settings))
    # Some start as zeros or ones, which would hide a mistake in their use.
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.05
    return model.eval()


def seeded(name: str) -> Path:
    """Give the folder of a family's small model. Its products keep their activations in f32."""

    def fill(folder: Path) -> None:
        transformers.logging.disable_progress_bar()
        with tempfile.TemporaryDirectory() as checkpoint:
            seeded_network(name).save_pretrained(checkpoint)
            transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(checkpoint)
            build(checkpoint, folder, FAMILIES[name].precision, ["accuracy_level=0"])

    return make_folder(DECODERS / name, fill)
