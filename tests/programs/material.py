"""Models and inputs in the forms that the programs read. Those that take time stay in the cache."""

import json
import shutil
import wave
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from tests.models import catalogue, samples
from tests.models.cache import make_folder
from tests.models.layout import Array
from tests.models.published import MINILM
from tests.models.sources import SPEECH_RATE, hub_file, speech

from .harness import DEMO, INSTALLED

MATERIAL = INSTALLED / "material"
# Pictures of the demo, and the class of each.
SHAPES = {"ring": 1, "triangle": 2, "star": 5}


def model(name: str) -> Path:
    """Give the file of one of `tests.models`."""
    return catalogue.provide(name, catalogue.Variant()) / "model.onnx"


def save_with_metadata(source: Path, destination: Path, metadata: Mapping[str, object]) -> None:
    """Copy a model, and add to its metadata."""
    loaded = onnx.load(source)
    for key, value in metadata.items():
        loaded.metadata_props.add(key=key, value=str(value))
    onnx.save(loaded, destination)


def recording(folder: Path, sentences: int) -> Path:
    """Write 16-bit sound in which a sentence is said so many times, with pauses between."""
    pause = np.zeros(3 * SPEECH_RATE, np.float32)
    sound = np.concatenate([speech(), *[pause, speech()] * (sentences - 1)])
    path = folder / "speech.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SPEECH_RATE, 0, "NONE", ""))
        file.writeframes((sound * 32768).astype("<i2").tobytes())
    return path


def read_sound(path: Path) -> Array:
    """Read 16-bit sound."""
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def shape_pictures() -> Array:
    """Give the pictures of `SHAPES` as a batch of the demo's inputs."""
    pictures = (Image.open(DEMO / f"{name}.png").convert("RGB") for name in SHAPES)
    return np.stack([samples.planes(each, (64, 64), samples.UNIT) for each in pictures])


def demo_with_open_batch(folder: Path) -> Path:
    """Write the demo with a dynamic batch size, named `batch`."""
    demo = onnx.load(DEMO / "model.onnx")
    del demo.graph.value_info[:]
    for value in (*demo.graph.input, *demo.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(demo, folder / "model.onnx")
    return folder / "model.onnx"


def piper_voice() -> Path:
    """Give a Piper voice's model, beside which are its settings."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    hub_file("rhasspy/piper-voices", f"{voice}.json")
    return hub_file("rhasspy/piper-voices", voice)


def sherpa_piper() -> Path:
    """Give a folder with that voice as sherpa-onnx takes it: its settings are metadata."""

    def fill(folder: Path) -> None:
        settings = json.loads(piper_voice().with_suffix(".onnx.json").read_bytes())
        metadata = {
            "model_type": "vits",
            "comment": "piper",
            "language": "English",
            "voice": settings["espeak"]["voice"],
            "has_espeak": 1,
            "n_speakers": settings["num_speakers"],
            "sample_rate": settings["audio"]["sample_rate"],
        }
        save_with_metadata(piper_voice(), folder / "model.onnx", metadata)
        lines = (f"{symbol} {ids[0]}\n" for symbol, ids in settings["phoneme_id_map"].items())
        (folder / "tokens.txt").write_text("".join(lines), encoding="utf-8")

    return make_folder(MATERIAL / "sherpa_piper", fill)


def fastembed_minilm() -> Path:
    """Give a folder with MiniLM and its tokenizer."""

    def fill(folder: Path) -> None:
        shutil.copyfile(model("minilm"), folder / "model.onnx")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(hub_file(MINILM, name), folder / name)

    return make_folder(MATERIAL / "fastembed_minilm", fill)
