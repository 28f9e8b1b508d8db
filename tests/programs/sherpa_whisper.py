"""Exports Whisper with the inputs, outputs and metadata that sherpa-onnx expects.

Its encoder takes sound of any length and ends in the decoder's cross-attention keys and values.
Its decoder writes into a KV cache of full length, at an offset.
"""

import base64
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from tests.models import whisper
from tests.models.cache import make_folder
from tests.models.network import Network
from tests.models.sources import speech, vocabulary

from .material import MATERIAL, save_with_metadata


def attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Apply one attention block to keys and values that are already projected."""
    heads = (
        part.reshape(1, -1, whisper.HEADS, whisper.HEAD_SIZE).transpose(1, 2)
        for part in (attention.q_proj(x), keys, values)
    )
    query, key, value = heads
    mixed = functional.scaled_dot_product_attention(query, key, value, mask)
    projected: Tensor = attention.out_proj(mixed.transpose(1, 2).flatten(2))
    return projected


def feed_forward(layer: Any, x: Tensor) -> Tensor:
    """Apply the last block of a layer."""
    result: Tensor = layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(x))))
    return result


class Encoder(nn.Module):
    """From a spectrogram to each decoder layer's cross-attention keys and values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        """Encode up to 30 seconds."""
        encoder = self.model.encoder
        x = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel)))).transpose(1, 2)
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        for layer in encoder.layers:
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            x = x + attend(own, normed, own.k_proj(normed), own.v_proj(normed), None)
            x = x + feed_forward(layer, x)
        x = encoder.layer_norm(x)
        crossing = [layer.encoder_attn for layer in self.model.decoder.layers]
        keys = torch.stack([each.k_proj(x) for each in crossing])
        return keys, torch.stack([each.v_proj(x) for each in crossing])


class Decoder(nn.Module):
    """From new tokens to their logits and the updated KV cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model.decoder

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Decode one token or several."""
        tokens, self_keys, self_values, cross_keys, cross_values, offset = inputs
        positions = offset + torch.arange(tokens.shape[1])
        visible = torch.arange(self_keys.shape[2]) <= positions[:, None]
        x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[positions]
        keys, values = [], []
        for index, layer in enumerate(self.decoder.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            keys.append(self_keys[index].index_copy(1, positions, own.k_proj(normed)))
            values.append(self_values[index].index_copy(1, positions, own.v_proj(normed)))
            x = x + attend(own, normed, keys[-1], values[-1], visible)
            normed = layer.encoder_attn_layer_norm(x)
            x = x + attend(layer.encoder_attn, normed, cross_keys[index], cross_values[index], None)
            x = x + feed_forward(layer, x)
        logits = self.decoder.layer_norm(x) @ self.decoder.embed_tokens.weight.T
        return logits, torch.stack(keys), torch.stack(values)


def metadata(config: Any) -> dict[str, object]:
    """Give the sizes and special tokens, for English alone."""
    words = vocabulary(whisper.REPOSITORY)
    marks = {
        "sot": "startoftranscript",
        "eot": "endoftext",
        "translate": "translate",
        "transcribe": "transcribe",
        "no_timestamps": "notimestamps",
        "no_speech": "nocaptions",
        "all_language_tokens": "en",
    }
    ids = {key: words.token_to_id(f"<|{mark}|>") for key, mark in marks.items()}
    return {
        **ids,
        "model_type": "whisper-tiny",
        "n_mels": config.num_mel_bins,
        "n_text_layer": config.decoder_layers,
        "n_text_ctx": config.max_target_positions,
        "n_text_state": config.d_model,
        "n_vocab": config.vocab_size,
        "blank_id": words.encode(" ", add_special_tokens=False).ids[0],
        "is_multilingual": 1,
        "all_language_codes": "en",
        "sot_sequence": f"{ids['sot']},{ids['all_language_tokens']},{ids['transcribe']}",
    }


def token_table() -> str:
    """List each token's text in base64. Tokens that are part of a character are not kept whole."""
    words = vocabulary(whisper.REPOSITORY)
    texts = words.decode_batch([[token] for token in range(words.get_vocab_size())])
    encoded = (base64.b64encode(text.encode()).decode() for text in texts)
    return "".join(f"{text} {token}\n" for token, text in enumerate(encoded) if text)


def export(network: Network, destination: Path, about: Mapping[str, object]) -> None:
    """Export a network to one file."""
    with tempfile.TemporaryDirectory() as scratch:
        network.export(Path(scratch))
        save_with_metadata(Path(scratch, "model.onnx"), destination, about)


def fill(folder: Path) -> None:
    """Write `encoder.onnx`, `decoder.onnx` and `tokens.txt`."""
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny")
    config = model.config
    mel = {"mel": whisper.features(speech())["input_features"][..., :400]}
    encoder = Network(
        Encoder(model), [mel], ["cross_keys", "cross_values"], dynamic_axes={"mel": {2: "frames"}}
    )
    export(encoder, folder / "encoder.onnx", metadata(config))

    cache = np.zeros((whisper.LAYERS, 1, config.max_target_positions, config.d_model), np.float32)
    step = {
        "tokens": np.array([vocabulary(whisper.REPOSITORY).encode(whisper.PROMPT).ids], np.int64),
        "self_keys": cache,
        "self_values": cache,
        **dict(zip(encoder.outputs, encoder.run(mel), strict=True)),
        "offset": np.zeros(1, np.int64),
    }
    axes = {"tokens": {1: "tokens"}} | {name: {2: "positions"} for name in encoder.outputs}
    decoder = Network(Decoder(model), [step], ["logits", "keys", "values"], dynamic_axes=axes)
    export(decoder, folder / "decoder.onnx", {})
    (folder / "tokens.txt").write_text(token_table())


def provide() -> Path:
    """Give the folder of the exported model."""
    return make_folder(MATERIAL / "sherpa_whisper", fill)
