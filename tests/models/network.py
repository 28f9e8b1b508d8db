"""A PyTorch network with its inputs: giving it seeded weights, and exporting it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from .layout import Array, Tensors, check_match
from .reference import Reference


def tensors_of(inputs: Tensors, device: str) -> tuple[Tensor, ...]:
    """Copy a data set's inputs to a device of PyTorch's."""
    return tuple(torch.tensor(array, device=device) for array in inputs.values())


@dataclass
class Network:
    """A module that takes each data set's tensors in order and returns `outputs` in order."""

    module: nn.Module
    data_sets: list[Tensors]
    outputs: Sequence[str]
    opset: int = 17
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)

    def run(self, inputs: Tensors, device: str = "cpu") -> list[Array]:
        """Run in PyTorch. The module must be on `device`."""
        with torch.no_grad():
            outputs = self.module.eval()(*tensors_of(inputs, device))
        every = [outputs] if isinstance(outputs, Tensor) else outputs
        return [each.cpu().numpy() for each in every]

    def trace(self, folder: Path, device: str = "cpu") -> None:
        """Write `model.onnx` from a run on the first data set. The module must be on `device`."""
        example = self.data_sets[0]
        # The tracer warns of each size that it may have frozen; other data sets settle that.
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self.module.eval(),
                tensors_of(example, device),
                str(folder / "model.onnx"),
                input_names=list(example),
                output_names=self.outputs,
                opset_version=self.opset,
                dynamic_axes=self.dynamic_axes,
                dynamo=False,
            )

    def export(self, folder: Path) -> None:
        """Trace, and record every data set."""
        self.trace(folder)
        reference = Reference(folder)
        for inputs in self.data_sets:
            check_match(self.run(inputs), reference.record(inputs))


class Outputs(nn.Module):
    """Picks named fields out of what a `transformers` model returns."""

    def __init__(self, model: nn.Module, fields: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.fields = fields

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Run the model on a batch of images."""
        result = self.model(pixels)
        return tuple(result[name] for name in self.fields)


@torch.no_grad()
def roughen(module: nn.Module) -> None:
    """Replace the ones and zeros of fresh gains and biases, which would hide mistakes."""
    for name, parameter in module.named_parameters():
        if parameter.dim() != 1:
            continue
        if name.endswith("bias"):
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
        else:
            # A gain of zero ends a residual branch. Kept small, it stops rounding errors growing.
            parameter.clamp_(min=0.2).mul_(torch.empty_like(parameter).uniform_(0.75, 1.25))


@torch.no_grad()
def settle_batch_norms(module: nn.Module, images: Array) -> None:
    """Give each BatchNorm the statistics of `images`, so that activations stay near one."""
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    module.eval()
    for norm in norms:
        norm.momentum = 1.0
        # Centred on a ReLU's knee, a deep random network amplifies rounding at every layer.
        norm.bias.add_(norm.weight, alpha=0.5)
        norm.train()
    module(torch.from_numpy(images))
    module.eval()
