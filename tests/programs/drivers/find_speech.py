"""faster-whisper finds speech, with the Silero VAD of its wheel. Usage: find_speech.py SOUND."""

import json
import sys

from faster_whisper import decode_audio, vad

WINDOW = 512

sound = decode_audio(sys.argv[1])
spans = vad.get_speech_timestamps(sound)
likelihoods = vad.get_vad_model()(sound[: len(sound) // WINDOW * WINDOW])
print(json.dumps({"spans": spans, "likelihoods": likelihoods.ravel().tolist()}))
