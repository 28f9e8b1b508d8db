"""Installs and removes onnxruntime-pumice as its users do, with pip and with uv.

PUMICE_WHEELS names a folder with the wheels of `pumice` and `onnxruntime-pumice`. ONNX Runtime and
the applications are played by tiny wheels.
"""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
SOURCE = "ffi/python/onnxruntime-pumice"
SITE = Path(sysconfig.get_path("platlib", "venv", {"platbase": "."}))
# uv must be found by the commands that an error gives.
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
WHOSE = "import onnxruntime; print(onnxruntime.InferenceSession.__module__.split('.')[0])"


def built(name: str) -> Path:
    """Find one of the wheels under test."""
    (wheel,) = Path(os.environ["PUMICE_WHEELS"]).resolve().glob(f"{name}-*.whl")
    return wheel


def write_wheel(folder: Path, name: str, version: str, requires: str = "") -> None:
    """Write an application if there is a requirement, and otherwise an ONNX Runtime."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}
    if requires:
        metadata += f"Requires-Dist: {requires}\n"
    else:
        files["onnxruntime/__init__.py"] = "from .capi import InferenceSession"
        files["onnxruntime/capi/__init__.py"] = "class InferenceSession: ..."
        files["onnxruntime/capi/libonnxruntime.so.1.32.0"] = ""
    files[f"{stem}.dist-info/METADATA"] = metadata
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@dataclass
class Environment:
    """A virtual environment, with a folder of wheels in place of an index."""

    root: Path
    index: Path
    tool: str = "pip"

    def run(self, *command: str | Path, fails: bool = False) -> str:
        """Return what a command prints, or its errors if it is meant to fail."""
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        variables |= {"PATH": PATH, "UV_CACHE_DIR": str(self.root / "cache"), "UV_OFFLINE": "1"}
        variables |= {"PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"}
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.root, env=variables)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return (done.stderr if fails else done.stdout).strip()

    def python(self, code: str, fails: bool = False) -> str:
        """Run code in a new interpreter."""
        return self.run(self.root / "bin/python", "-c", code, fails=fails)

    def pip(self, *arguments: str | Path) -> str:
        """Run pip, or uv's imitation of it."""
        python = self.root / "bin/python"
        if self.tool == "uv":
            return self.run("uv", "pip", *arguments, "--python", python)
        return self.run(python, "-m", "pip", *arguments)

    def install(self, *arguments: str | Path) -> None:
        """Install from the folder of wheels."""
        self.pip("install", "--no-index", "--find-links", self.index, *arguments)

    def uninstall(self, name: str) -> None:
        """Remove a distribution."""
        self.pip("uninstall", *(["-y"] if self.tool == "pip" else []), name)

    def mend(self, choice: str) -> None:
        """Check that the import is refused, and run the commands that it gives for a choice."""
        errors = self.python("import onnxruntime", fails=True)
        assert "ImportError: onnxruntime-pumice and ONNX Runtime" in errors
        self.run("sh", "-ec", errors.split(f"To use {choice}:")[1].split("To use")[0])

    def borrow(self, *names: str) -> None:
        """Link to distributions of the environment that runs the tests."""
        for distribution in map(importlib.metadata.distribution, names):
            tops = {file.parts[0] for file in distribution.files or []} - {"..", "__pycache__"}
            for top in tops:
                (self.root / SITE / top).symlink_to(str(distribution.locate_file(top)))


@pytest.fixture(scope="module")
def index(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Make the wheels that an index would offer."""
    folder = tmp_path_factory.mktemp("index")
    write_wheel(folder, "onnxruntime", "1.24.0")
    write_wheel(folder, "onnxruntime", "1.32.0")
    write_wheel(folder, "onnxruntime-gpu", "1.32.0")
    write_wheel(folder, "application", "1.0", requires="onnxruntime>=1.17,<2")
    write_wheel(folder, "pinned", "1.0", requires="onnxruntime==1.24.0")
    return folder


@pytest.fixture
def bare(tmp_path: Path, index: Path) -> Environment:
    """Make an environment with only pip and NumPy, borrowed from this one for speed."""
    root = tmp_path / "environment"
    venv.create(root, symlinks=True)
    for name in ("pip", "numpy"):
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin, f"these tests need {name}"
        site = Path(spec.origin).parents[1]
        for path in [site / name, *site.glob(f"{name}.libs")]:
            (root / SITE / path.name).symlink_to(path)
    return Environment(root, index)


@pytest.fixture
def with_pumice(bare: Environment) -> Environment:
    """Add `pumice`."""
    shutil.unpack_archive(built("pumice"), bare.root / SITE, "zip")
    return bare


@pytest.fixture(params=["pip", "uv"])
def either(with_pumice: Environment, request: pytest.FixtureRequest) -> Environment:
    """Take each installer in turn."""
    if request.param == "uv" and not shutil.which("uv", path=PATH):
        pytest.skip("uv is not installed")
    with_pumice.tool = request.param
    return with_pumice


def test_the_wheel_is_for_one_platform_and_any_python() -> None:
    assert "-py3-none-linux_" in built("onnxruntime_pumice").name


def test_the_import_paths_of_onnx_runtime_lead_to_pumice(with_pumice: Environment) -> None:
    with_pumice.install(built("onnxruntime_pumice"))
    with_pumice.python("""
import onnxruntime as ort, pumice, pumice.errors
capi = ort.capi
assert ort.__version__ == pumice.ORT_VERSION
for name in set(pumice.__all__) - {"__version__"}:
    assert getattr(ort, name) is getattr(pumice, name)
for name in pumice.errors.__all__:
    assert getattr(capi.onnxruntime_pybind11_state, name) is getattr(pumice.errors, name)
    assert getattr(capi._pybind_state, name) is getattr(pumice.errors, name)
assert capi._pybind_state.SessionOptions is pumice.SessionOptions
assert capi.onnxruntime_inference_collection.InferenceSession is pumice.InferenceSession

# The back end may need ONNX, which is not in this environment.
import sys, unittest.mock
backend = sys.modules["pumice.backend"] = unittest.mock.Mock()
import onnxruntime.backend
for name in ("prepare", "run", "supports_device", "is_compatible"):
    assert getattr(ort.backend, name) is getattr(backend, name)
""")


def test_the_types_that_optimum_asks_for_are_there(with_pumice: Environment) -> None:
    with_pumice.install(built("onnxruntime_pumice"))
    printed = with_pumice.python("""
from onnxruntime.transformers.io_binding_helper import TypeHelper
import numpy
for name in "float", "float16", "double", "int64", "uint8", "bool":
    print(numpy.dtype(TypeHelper.ort_type_to_numpy_type(f"tensor({name})")))
""")
    assert printed.split() == ["float32", "float16", "float64", "int64", "uint8", "bool"]


def test_an_application_that_pyinstaller_froze_runs(with_pumice: Environment) -> None:
    with_pumice.install(built("onnxruntime_pumice"))
    with_pumice.borrow("pyinstaller", "pyinstaller-hooks-contrib", "altgraph", "packaging")
    # PyInstaller wants NumPy's version, and would look for all of conda if it saw who installed it.
    (info := with_pumice.root / SITE / "numpy-2.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: numpy\nVersion: {importlib.metadata.version('numpy')}")
    (info / "RECORD").touch()
    (with_pumice.root / "frozen.py").write_text(WHOSE)
    with_pumice.run(with_pumice.root / "bin/python", "-m", "PyInstaller", "frozen.py")
    lapack = f"LD_LIBRARY_PATH={sys.base_prefix}/lib"
    assert with_pumice.run("env", lapack, "dist/frozen/frozen") == "pumice"


def test_the_c_library_is_pumice_whichever_is_loaded_first(with_pumice: Environment) -> None:
    with_pumice.install(built("onnxruntime_pumice"))
    for first in ("", "import pumice"):
        with_pumice.python(f"""{first}
import ctypes, importlib.util, pathlib
(folder,) = importlib.util.find_spec("onnxruntime").submodule_search_locations
(path,) = pathlib.Path(folder, "capi").glob("libonnxruntime.so*")
forwarded = ctypes.CDLL(str(path)).OrtGetApiBase
forwarded.restype = ctypes.c_void_p
base = forwarded()

import onnxruntime, pumice._native
direct = ctypes.CDLL(pumice._native.__file__).OrtGetApiBase
direct.restype = ctypes.c_void_p
assert base == direct()
assert path.name == "libonnxruntime.so." + onnxruntime.__version__
""")


def test_an_application_finds_its_requirement_met(either: Environment) -> None:
    either.install(built("onnxruntime_pumice"))
    either.install("application")
    assert either.python(WHOSE) == "pumice"
    either.python("""
import importlib.metadata, pumice
assert importlib.metadata.version("onnxruntime") == pumice.ORT_VERSION + "+pumice"
""")
    either.uninstall("onnxruntime-pumice")
    assert not list((either.root / SITE).glob("*onnxruntime*"))


@pytest.mark.parametrize("choice", ["Pumice", "ONNX Runtime"])
@pytest.mark.parametrize(
    "order", ["application ours", "ours pinned", "onnxruntime-gpu ours", "ours onnxruntime-gpu"]
)
def test_onnx_runtime_beside_it_is_refused_until_one_is_chosen(
    either: Environment, order: str, choice: str
) -> None:
    for name in order.split():
        either.install(built("onnxruntime_pumice") if name == "ours" else name)
    either.mend(choice)
    assert either.python(WHOSE) == {"Pumice": "pumice", "ONNX Runtime": "onnxruntime"}[choice]


def test_what_onnx_runtime_leaves_behind_is_harmless(with_pumice: Environment) -> None:
    with_pumice.install(built("onnxruntime_pumice"))
    (with_pumice.root / SITE / "onnxruntime/capi/__pycache__").mkdir(parents=True)
    assert with_pumice.python(WHOSE) == "pumice"


def test_it_works_from_a_plain_folder(with_pumice: Environment) -> None:
    with_pumice.install("--target", "folder", built("onnxruntime_pumice"))
    assert with_pumice.python(f"import sys; sys.path.append('folder'); {WHOSE}") == "pumice"


def test_pumice_is_asked_for_and_never_fetched(bare: Environment, tmp_path: Path) -> None:
    write_wheel(tmp_path, "pumice", "0.1.0", requires="application")
    bare.install("--find-links", tmp_path, built("onnxruntime_pumice"))
    assert not list((bare.root / SITE).glob("pumice*"))
    errors = bare.python("import onnxruntime", fails=True)
    assert "which is not installed" in errors
    assert errors.endswith("pip install ./ffi/python")

    (bare.root / SITE / "pumice.py").touch()
    assert "is something else" in bare.python("import onnxruntime", fails=True)


def test_it_installs_from_git_and_is_mended_from_there(
    with_pumice: Environment, tmp_path: Path
) -> None:
    # A repository of its own holds what is not yet committed, and is quick to clone.
    repository = tmp_path / "repository"
    for folder in (SOURCE, "ffi/package"):
        shutil.copytree(CHECKOUT / folder, repository / folder)
    for file in ("Cargo.toml", "LICENSE-APACHE", "LICENSE-MIT", "ffi/exports.txt"):
        shutil.copy(CHECKOUT / file, repository / file)
    git = ["git", "-C", str(repository), "-c", "user.name=Test", "-c", "user.email=test@invalid"]
    for arguments in ("init", "add .", "commit -m Test"):
        with_pumice.run(*git, *arguments.split())

    with_pumice.install("application", f"git+{repository.as_uri()}#subdirectory={SOURCE}")
    with_pumice.mend("Pumice")
    assert with_pumice.python(WHOSE) == "pumice"
