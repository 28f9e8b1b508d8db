"""sherpa-onnx, whose wheel brings a C library of ONNX Runtime and links to it by RPATH."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from tests.models.layout import TOLERANCE
from tests.models.whisper import SENTENCE

from . import material
from .harness import DRIVERS, LIBRARIES, PACKAGES, Argument, Runtimes, assert_close

SHERPA = PACKAGES / "sherpa_onnx"
SAMPLE_RATE = 22050
# `SENTENCE`. sherpa-onnx leaves the making of phonemes to its caller.
PHONEMES = "hiː wʌz nˈɑːt ɐn ˈɪl dɪspˈoʊzd jˈʌŋ mˈæn."  # noqa: RUF001


def on_both(runtimes: Runtimes, *arguments: Argument, models: int) -> list[Any]:
    """Run a task of the wheel's."""
    # An RPATH comes before LD_LIBRARY_PATH, but not before a library that is already loaded
    # under the name that is asked for. So the preloaded one is named without its folder.
    runtimes.pumice.variables["LD_LIBRARY_PATH"] = str(LIBRARIES)
    runtimes.pumice.variables["LD_PRELOAD"] = "libonnxruntime.so"
    return [each.python("sherpa.py", *arguments, models=models) for each in runtimes]


def link(folder: Path, libraries: Path) -> Path:
    """Build the C program against sherpa-onnx's library and the libonnxruntime in `libraries`."""
    # Away from the wheel, its RPATH no longer leads to ONNX Runtime.
    sherpa = shutil.copy(SHERPA / "lib/libsherpa-onnx-c-api.so", folder)
    source = ["-std=c99", "-Wall", "-Werror", f"-I{SHERPA}/include", f"{DRIVERS}/sherpa.c"]
    linking = [sherpa, f"-L{libraries}", "-lonnxruntime", f"-Wl,-rpath,{folder}:{libraries}"]
    subprocess.run(["cc", *source, *linking, "-o", folder / "sherpa"], check=True)
    return folder / "sherpa"


def test_piper_says_the_same(runtimes: Runtimes) -> None:
    wanted, found = on_both(runtimes, "speak", material.sherpa_piper(), PHONEMES, models=1)
    assert len(wanted) > SAMPLE_RATE
    assert_close(found, wanted, TOLERANCE)


def test_whisper_hears_the_same(runtimes: Runtimes, tmp_path: Path) -> None:
    # Imported here because it takes seconds, which other tests should not pay.
    from . import sherpa_whisper

    sound = material.recording(tmp_path, sentences=1)
    wanted, found = on_both(runtimes, "transcribe", sherpa_whisper.provide(), sound, models=2)
    assert wanted == SENTENCE.strip()
    assert found == wanted


def test_silero_finds_the_same_speech(runtimes: Runtimes, tmp_path: Path) -> None:
    sound = material.recording(tmp_path, sentences=2)
    wanted, found = on_both(runtimes, "find_speech", material.model("silero"), sound, models=1)
    assert len(wanted) == 2
    assert found == wanted


def test_a_c_program_links_and_finds_the_same_speech(runtimes: Runtimes, tmp_path: Path) -> None:
    arguments = (material.model("silero"), material.recording(tmp_path, sentences=2))
    printed = []
    for each, libraries in zip(runtimes, (SHERPA / "lib", LIBRARIES), strict=True):
        # The program's RUNPATH does not serve what sherpa-onnx's library needs.
        each.variables["LD_LIBRARY_PATH"] = str(libraries)
        printed.append(each.run([link(each.folder, libraries), *arguments], models=1))
    wanted, found = printed
    assert len(wanted.splitlines()) == 2
    assert found == wanted
