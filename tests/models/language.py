"""Transformers over text: a MiniLM-shaped encoder, and GPT-2 with its cache."""

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from .catalogue import Variant
from .layout import Tensors
from .network import Network, roughen
from .samples import bert_data_sets, hashed_words, prose
from .sources import tokenizer

GPT2 = "distilbert/distilgpt2"
GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 6, 12, 64
GPT2_CACHE = [f"{layer}.{part}" for layer in range(GPT2_LAYERS) for part in ("key", "value")]


class Encoder(nn.Module):
    """BERT with the published MiniLM's inputs and output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        """Return each token's embedding."""
        dtype = next(self.parameters()).dtype
        # Given a plain mask, transformers inspects it on the host, which a CUDA graph cannot hold.
        bias = (1 - mask[:, None, None, :].to(dtype)) * torch.finfo(dtype).min
        result = self.model(input_ids=ids, attention_mask=bias, token_type_ids=types)
        hidden: Tensor = result.last_hidden_state
        return hidden


def minilm(variant: Variant) -> Network:
    """Build MiniLM's shape with seeded weights."""
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    # Wider than BERT's own, under which attention is so even that it would hide mistakes.
    config.initializer_range = 0.05
    return bert_encoder(config, variant)


def bert_encoder(config: transformers.BertConfig, variant: Variant) -> Network:
    """Build a BERT with seeded weights, at an opset that decomposes LayerNorm and GELU."""
    torch.manual_seed(0)
    model = transformers.BertModel(config, add_pooling_layer=False)
    model.set_attn_implementation("eager")
    roughen(model)
    data_sets = bert_data_sets(hashed_words, variant.batch)
    outputs = ["last_hidden_state"]
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in [*data_sets[0], *outputs]}
    return Network(Encoder(model), data_sets, outputs, opset=14, dynamic_axes=axes)


class CachedDecoder(nn.Module):
    """GPT-2 with its cache as plain tensors: a key and a value for each layer, in and out."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> list[Tensor]:
        """Return the logits, then the longer cache."""
        cache = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(ids, cache, attention_mask=mask, position_ids=positions)
        present = [part for layer in cache.layers for part in (layer.keys, layer.values)]
        return [result.logits, *present]


def distilgpt2(variant: Variant) -> Network:
    """Build DistilGPT2: one token after 64, a prompt with an empty cache, and other lengths."""
    if variant.seeded:
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=GPT2_LAYERS))
        roughen(model)
    else:
        model = transformers.GPT2LMHeadModel.from_pretrained(GPT2)
    model.set_attn_implementation("eager")
    tokenize = hashed_words if variant.seeded else tokenizer(GPT2)

    pasts = [f"past_key_values.{name}" for name in GPT2_CACHE]
    presents = [f"present.{name}" for name in GPT2_CACHE]
    tokens = {0: "batch_size", 1: "sequence_length"}
    axes = {
        **dict.fromkeys(["input_ids", "position_ids", "logits"], tokens),
        "attention_mask": {0: "batch_size", 1: "total_length"},
        **{name: {0: "batch_size", 2: "past_length"} for name in pasts},
        **{name: {0: "batch_size", 2: "total_length"} for name in presents},
    }
    network = Network(CachedDecoder(model), [], ["logits", *presents], dynamic_axes=axes)

    def step(cached: int, new: int) -> Tensors:
        rows = [prose(tokenize, cached + new, start) for start in range(variant.batch)]
        ids = np.array(rows, np.int64)
        empty = np.zeros((variant.batch, GPT2_HEADS, 0, GPT2_HEAD_SIZE), np.float32)
        cache = network.run(step(0, cached))[1:] if cached else [empty] * len(pasts)
        return {
            "input_ids": ids[:, cached:],
            "attention_mask": np.ones_like(ids),
            "position_ids": np.indices(ids.shape)[1, :, cached:],
            **dict(zip(pasts, cache, strict=True)),
        }

    network.data_sets = [step(*lengths) for lengths in ((64, 1), (0, 9), (1, 1), (65, 1), (17, 5))]
    return network
