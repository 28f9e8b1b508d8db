"""The models by name. Recipes are imported on use, because importing PyTorch takes seconds."""

import importlib
import shutil
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from .cache import CACHE, make_folder

if TYPE_CHECKING:
    from .network import Network

NODE_TESTS = "onnx-node"

# These are for the benchmarks, and are made only by name.
FURTHER = ("efficientnet", "regnet", "convnext", "swin", "unet", "bert", "whisper_base")

# The module whose function of the same name turns a `Variant` into a `Network`.
NETWORKS = {
    "resnet18": "vision",
    "resnet50": "vision",
    "minilm": "language",
    "mobilenetv2": "vision",
    "detector": "detector",
    "vit": "vision",
    "detr": "vision",
    "distilgpt2": "language",
    **dict.fromkeys(FURTHER, "further"),
}

# The functions of `published` that fill a folder. The default variant prefers these to an export.
PUBLISHED = (
    "minilm",
    "minilm_q8",
    "whisper_encoder",
    "whisper_decoder",
    "piper",
    "ocr_detect",
    "ocr_read",
    "silero",
)


@dataclass(frozen=True)
class Variant:
    """Which weights and batch size an export gets."""

    seeded: bool = False
    batch: int = 1


def names(variant: Variant) -> list[str]:
    """List the models that exist in this variant."""
    if variant == Variant():
        return list(dict.fromkeys([*NETWORKS, *PUBLISHED]))
    return [name for name in NETWORKS if variant.seeded or name not in PUBLISHED]


def network(name: str, variant: Variant) -> "Network":
    """Build the PyTorch network that `name` is exported from."""
    module = importlib.import_module(f".{NETWORKS[name]}", __package__)
    built: Network = getattr(module, name)(variant)
    return built


def provide(name: str, variant: Variant, out: Path | None = None) -> Path:
    """Return the model's folder, making it if it is missing."""

    def fill(folder: Path) -> None:
        if name in PUBLISHED and variant == Variant():
            getattr(importlib.import_module(".published", __package__), name)(folder)
        else:
            network(name, variant).export(folder)

    parent = out or CACHE / ("seeded" if variant.seeded else "models")
    return make_folder(parent / (name if variant.batch == 1 else f"{name}_b{variant.batch}"), fill)


def copy_node_tests(folder: Path) -> None:
    """Copy ONNX's node tests out of the installed wheel."""
    wheel = metadata.distribution("onnx")
    if not wheel.version.startswith("1.22."):
        raise SystemExit(f"the node tests come from onnx 1.22, but {wheel.version} is installed")
    cases = Path(str(wheel.locate_file("onnx/backend/test/data/node")))
    shutil.copytree(cases, folder, dirs_exist_ok=True)
