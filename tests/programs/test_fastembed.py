"""fastembed, on the Python package."""

from tests.models.samples import SENTENCES

from . import material
from .harness import Runtimes, assert_close


def test_gives_the_same_vectors(runtimes: Runtimes) -> None:
    folder = material.fastembed_minilm()
    wanted, found = (each.python("embed.py", folder, *SENTENCES, models=1) for each in runtimes)
    assert len(wanted) == len(SENTENCES)
    assert_close(found, wanted, 1e-5)
