"""RapidOCR, on the Python package."""

from pathlib import Path

from tests.models.samples import picture

from .harness import Runtimes, assert_close


def test_reads_the_same_lines_in_the_same_boxes(runtimes: Runtimes, tmp_path: Path) -> None:
    page = tmp_path / "page.png"
    picture("page.png").save(page)
    wanted, found = (each.python("read_page.py", page, models=3) for each in runtimes)
    assert wanted["lines"][0] == "Region-based segmentation"
    assert found["lines"] == wanted["lines"]
    assert found["boxes"] == wanted["boxes"]
    # RapidOCR rounds these to five places.
    assert_close(found["scores"], wanted["scores"], 1e-4)
