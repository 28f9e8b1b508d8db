"""Has PyInstaller bundle the package, and not the `onnxruntime.py` that leads to it."""

from pathlib import Path
from typing import Any


def pre_find_module_path(api: Any) -> None:
    """Look only in the folder that holds the package."""
    api.search_dirs = [str(Path(__file__).parents[2])]
