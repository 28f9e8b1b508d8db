"""onnxruntime-genai, which opens the C library that it finds in the module `onnxruntime`."""

from .harness import Runtimes

QUESTIONS = ("What is the capital of France?", "Write a story about a lighthouse.")
NEW_TOKENS = 24


def test_writes_the_same_greedy_text(runtimes: Runtimes) -> None:
    # Imported here because it takes seconds, which other tests should not pay.
    from tests.models.decoders import smollm2

    # At other levels, each runtime rounds activations to 8 bits in its own way.
    arguments = (smollm2(accuracy_level=0), str(NEW_TOKENS), *QUESTIONS)
    wanted, found = (each.python("generate.py", *arguments, models=1) for each in runtimes)
    assert "Paris" in wanted[0]
    assert found == wanted
