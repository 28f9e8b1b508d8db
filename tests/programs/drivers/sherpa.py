"""sherpa-onnx does one of three tasks. Usage: sherpa.py FUNCTION ARGUMENT..."""

import json
import sys
import wave
from collections.abc import Callable
from typing import Any

import numpy as np
import sherpa_onnx
from numpy.typing import NDArray

RATE = 16000


def read_sound(path: str) -> NDArray[np.float32]:
    """Read 16-bit sound."""
    with wave.open(path) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    return np.asarray(samples / 32768, np.float32)


def speak(folder: str, phonemes: str) -> list[float]:
    """Give the samples of a Piper voice, with its noise off."""
    voice = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=f"{folder}/model.onnx", tokens=f"{folder}/tokens.txt", noise_scale=0, noise_scale_w=0
    )
    config = sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=voice))
    request = sherpa_onnx.GenerationConfig()
    request.phoneme_codepoints = [[ord(symbol) for symbol in phonemes]]
    said = sherpa_onnx.OfflineTts(config).generate(phonemes, request)
    return [float(sample) for sample in said.samples]


def transcribe(folder: str, sound: str) -> str:
    """Give what Whisper hears."""
    recognizer = sherpa_onnx.OfflineRecognizer.from_whisper(
        f"{folder}/encoder.onnx", f"{folder}/decoder.onnx", f"{folder}/tokens.txt"
    )
    stream = recognizer.create_stream()
    stream.accept_waveform(RATE, read_sound(sound))
    recognizer.decode_stream(stream)
    return str(stream.result.text)


def find_speech(model: str, sound: str) -> list[tuple[int, int]]:
    """Give the first sample and the length of each span in which Silero VAD hears speech."""
    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = model
    detector = sherpa_onnx.VoiceActivityDetector(config)
    samples, window = read_sound(sound), config.silero_vad.window_size
    for start in range(0, len(samples), window):
        detector.accept_waveform(samples[start : start + window])
    detector.flush()
    spans = []
    while not detector.empty():
        spans.append((detector.front.start, len(detector.front.samples)))
        detector.pop()
    return spans


TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task for task in (speak, transcribe, find_speech)
}
print(json.dumps(TASKS[sys.argv[1]](*sys.argv[2:])))
