"""Makes `onnxruntime` mean the package of onnxruntime-pumice, even if ONNX Runtime is installed.

A `.pth` file imports this whenever Python starts, so it imports next to nothing itself.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class Finder:
    """Answers for `onnxruntime` before `sys.path` is searched."""

    def find_spec(self, name: str, *_: object, **_named: object) -> "ModuleSpec | None":
        """Find the package. It is left to refuse, since asking whether it exists must not fail."""
        if name != "onnxruntime":
            return None
        from importlib.machinery import PathFinder
        from pathlib import Path

        return PathFinder.find_spec(name, [str(Path(__file__).with_name("onnxruntime-pumice"))])


def pyinstaller_hooks() -> list[str]:
    """List the folders of hooks, for PyInstaller's entry point."""
    from pathlib import Path

    return [str(Path(__file__).with_name("onnxruntime-pumice") / "pyinstaller")]


sys.meta_path.insert(0, Finder())
