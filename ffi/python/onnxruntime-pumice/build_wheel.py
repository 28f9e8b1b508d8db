"""The build back end of onnxruntime-pumice. README.md explains the wheel's layout."""

from __future__ import annotations

import base64
import hashlib
import re
import stat
import subprocess
import sysconfig
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[2]
ORT_VERSION = "1.32.0"
# The folder in site-packages that holds the package `onnxruntime`.
FOLDER = "onnxruntime-pumice"

# There is no `Requires-Dist: pumice`, because an index would answer with another project.
METADATA = """\
Metadata-Version: 2.4
Name: onnxruntime-pumice
Version: {version}
Summary: The module onnxruntime, provided by the Pumice ONNX runtime
License-Expression: MIT OR Apache-2.0
License-File: LICENSE-APACHE
License-File: LICENSE-MIT
Requires-Python: >=3.9
"""

WHEEL = """\
Wheel-Version: 1.0
Generator: onnxruntime-pumice
Root-Is-Purelib: false
Tag: {tag}
"""

ENTRY_POINTS = """\
[pyinstaller40]
hook-dirs = _onnxruntime_pumice:pyinstaller_hooks
"""

PLACEHOLDER = f"""\
Metadata-Version: 2.4
Name: onnxruntime
Version: {ORT_VERSION}+pumice
Summary: A placeholder that onnxruntime-pumice installs, so that requirements on onnxruntime are met
"""


class UnsupportedOperation(Exception):  # noqa: N818
    """Front ends know this class by its name."""


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:  # noqa: ARG001
    """Refuse, because the build reads files from all over the checkout."""
    raise UnsupportedOperation("onnxruntime-pumice has no source distribution; build a wheel")


def build_wheel(
    wheel_directory: str,
    config_settings: object = None,  # noqa: ARG001
    metadata_directory: str | None = None,  # noqa: ARG001
) -> str:
    """Write the wheel, and return its file's name."""
    manifest = (CHECKOUT / "Cargo.toml").read_text(encoding="utf-8")
    version = re.findall(r'^version = "(.*)"$', manifest, re.MULTILINE)[0]
    stem = f"onnxruntime_pumice-{version}"
    tag = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())

    files = _package()
    # A wheel may have only one `.dist-info` at its top, but its data may hold another.
    files |= {f"{stem}.data/platlib/{path}": data for path, data in _placeholder(tag).items()}
    info = f"{stem}.dist-info"
    files[f"{info}/METADATA"] = METADATA.format(version=version).encode()
    files[f"{info}/WHEEL"] = WHEEL.format(tag=tag).encode()
    files[f"{info}/entry_points.txt"] = ENTRY_POINTS.encode()
    for licence in ("LICENSE-APACHE", "LICENSE-MIT"):
        files[f"{info}/licenses/{licence}"] = (CHECKOUT / licence).read_bytes()
    _add_record(files, info)

    name = f"{stem}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def _package() -> dict[str, bytes]:
    files = {
        f"{FOLDER}/{path.relative_to(HERE / 'src')}": path.read_bytes()
        for path in sorted((HERE / "src").rglob("*.py"))
    }
    return files | {
        # pip does not remove a folder that has only folders in it.
        f"{FOLDER}/README.md": (HERE / "README.md").read_bytes(),
        f"{FOLDER}/onnxruntime/py.typed": b"",
        f"{FOLDER}/onnxruntime/capi/libonnxruntime.so.{ORT_VERSION}": _forwarder(),
        "_onnxruntime_pumice.py": (HERE / "finder.py").read_bytes(),
        "onnxruntime.py": (HERE / "fallback.py").read_bytes(),
        # The first line is for type checkers and bundlers, which do not run the second.
        "onnxruntime-pumice.pth": f"{FOLDER}\nimport _onnxruntime_pumice\n".encode(),
    }


def _forwarder() -> bytes:
    builder = CHECKOUT / "ffi/package/build-forwarder"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "libonnxruntime.so")
        command = [str(builder), "_native.abi3.so", "$ORIGIN/../../../pumice", str(output)]
        if status := subprocess.call(command):
            raise SystemExit(status)
        return output.read_bytes()


def _placeholder(tag: str) -> dict[str, bytes]:
    info = f"onnxruntime-{ORT_VERSION}+pumice.dist-info"
    files = {f"{info}/METADATA": PLACEHOLDER.encode()}
    files[f"{info}/WHEEL"] = WHEEL.format(tag=tag).encode()
    # Without a record, pip would stop halfway when an application asks for another version.
    _add_record(files, info)
    return files


def _add_record(files: dict[str, bytes], info: str) -> None:
    lines = []
    for path, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        lines.append(f"{path},sha256={digest},{len(data)}\n")
    files[f"{info}/RECORD"] = "".join([*lines, f"{info}/RECORD,,\n"]).encode()
