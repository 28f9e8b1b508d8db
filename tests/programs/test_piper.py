"""piper-tts's command, on the Python package."""

from tests.models.layout import TOLERANCE

from . import material
from .harness import Runtimes, assert_close

TEXT = "He was not an ill-disposed young man. Good morning."
SAMPLE_RATE = 22050


def test_says_the_same(runtimes: Runtimes) -> None:
    voice = ["--model", str(material.piper_voice())]
    flags = ["--noise-scale", "0", "--noise-w-scale", "0", "--output-file", "said.wav"]
    for each in runtimes:
        each.run([each.interpreter, "-I", "-m", "piper", *voice, *flags, "--", TEXT], models=1)
    wanted, found = (material.read_sound(each.folder / "said.wav") for each in runtimes)
    assert len(wanted) > 2 * SAMPLE_RATE
    assert_close(found, wanted, TOLERANCE)
