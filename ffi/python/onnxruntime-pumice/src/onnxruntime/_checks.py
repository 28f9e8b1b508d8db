"""Refuses an environment in which this package cannot work, and says how to mend it."""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from pathlib import Path

NAME = "onnxruntime-pumice"
SITE = Path(__file__).parents[2]


def refuse_onnx_runtime() -> None:
    """Raise if `import onnxruntime` would have found another package, but for our finder."""
    found = PathFinder.find_spec("onnxruntime")
    # A plain module is our own fallback, and a folder without `__init__.py` is only a leftover.
    if not (found and found.origin and found.submodule_search_locations):
        return
    package = Path(found.origin).parent
    if package.resolve() == Path(__file__).parent.resolve():
        return

    owners = _owners(package)
    installer = _Installer()
    leave = installer.uninstall(NAME)
    if not owners:
        mend = ["Remove that folder, or take its parent off Python's path."]
    elif "onnxruntime" in owners:
        # Our placeholder has that name too, and pip would remove whichever it met first.
        mend = [leave, installer.uninstall(*owners), installer.install_again()]
    else:
        mend = [installer.uninstall(*owners)]
    lines = [
        f"{NAME} and ONNX Runtime ({', '.join(owners) or package}) are both installed, and both"
        " provide the module onnxruntime.",
        "To use Pumice:",
        *(f"    {step}" for step in mend),
        "To use ONNX Runtime:",
        f"    {leave}",
    ]
    raise ImportError("\n".join(lines))


def require_pumice() -> None:
    """Raise unless the module `pumice` is there, and is Pumice."""
    try:
        import pumice
    except ModuleNotFoundError as error:
        if error.name != "pumice":
            raise
        problem = "which is not installed"
    else:
        if hasattr(pumice, "ORT_VERSION"):
            return
        problem = f"and {pumice!r} is something else"
    raise ImportError(
        f"{NAME} needs Pumice's package pumice, {problem}. It is on no package index, so do not"
        " install it by name. Install its wheel, or in a checkout of Pumice run:\n"
        f"    {_Installer().install('./ffi/python')}"
    )


def _owners(package: Path) -> list[str]:
    """Name the distributions that installed a package."""
    from importlib.metadata import distributions

    return sorted(
        {
            distribution.metadata["Name"]
            for distribution in distributions(path=[str(package.parent)])
            if any(file.parts == (package.name, "__init__.py") for file in distribution.files or [])
        }
    )


class _Installer:
    """Writes commands for the tool that installed this package. Its imports are slow, so late."""

    def __init__(self) -> None:
        self.uv = self._read("INSTALLER").strip() == "uv"

    def install(self, source: str) -> str:
        return self._command("install", source)

    def install_again(self) -> str:
        import json

        origin = json.loads(self._read("direct_url.json") or "{}")
        source = origin.get("url", f"./ffi/python/{NAME}")
        if vcs := origin.get("vcs_info"):
            source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
        if folder := origin.get("subdirectory"):
            source += f"#subdirectory={folder}"
        return self.install(source)

    def uninstall(self, *names: str) -> str:
        return self._command("uninstall", *([] if self.uv else ["-y"]), *names)

    def _command(self, verb: str, *arguments: str) -> str:
        import shlex

        if self.uv:
            return shlex.join(["uv", "pip", verb, "--python", sys.executable, *arguments])
        return shlex.join([sys.executable, "-m", "pip", verb, *arguments])

    def _read(self, name: str) -> str:
        path = next(SITE.glob(f"onnxruntime_pumice-*.dist-info/{name}"), None)
        return path.read_text(encoding="utf-8") if path else ""
