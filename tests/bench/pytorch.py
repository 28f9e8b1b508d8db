"""PyTorch as the GPU's peer, set up as a user who cares for speed would have it."""

from collections.abc import Callable

import torch
from transformers import PreTrainedModel

from tests.models.network import Network, tensors_of

from .timing import Timer, median_ms

WARM_UPS = 3


class Replay:
    """A run captured as a CUDA graph. A call waits for the result, as a run of Pumice does."""

    def __init__(self, run: Callable[[], object]) -> None:
        # The graph holds addresses only, so the weights and inputs must be kept alive.
        self.run = run
        torch.cuda.synchronize()
        # cuDNN searches for its kernels during the first runs, which a capture would forbid.
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(WARM_UPS):
                run()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            run()

    def __call__(self) -> None:
        """Replay the graph once."""
        self.graph.replay()
        torch.cuda.synchronize()


def forbid_tf32() -> None:
    """Have `f32` mean what it does to Pumice."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


def prepare(network: Network, device: str, *, half: bool, compiled: bool) -> Callable[[], Timer]:
    """Convert and compile a network. The result makes its timer, and needs an idle GPU for that."""
    dtype = torch.float16 if half else torch.float32
    # cuDNN's f16 kernels want channels last; its f32 kernels do not.
    layout = torch.channels_last if half else torch.contiguous_format
    module = network.module.eval().requires_grad_(False).to(device, dtype)
    module.to(memory_format=layout)  # type: ignore[call-overload]
    for part in module.modules():
        # Eager attention is for the export; PyTorch gets its fused kernels.
        if isinstance(part, PreTrainedModel) and part.config._attn_implementation == "eager":
            part.set_attn_implementation("sdpa")
    inputs = [
        x.to(dtype) if x.is_floating_point() else x
        for x in tensors_of(network.data_sets[0], device)
    ]
    inputs = [x.contiguous(memory_format=layout) if x.dim() == 4 else x for x in inputs]
    forward = torch.compile(module) if compiled else module

    def run() -> object:
        with torch.no_grad():
            return forward(*inputs)

    if compiled:
        run()

    def make_timer() -> Timer:
        torch.backends.cudnn.benchmark = True
        timed = Replay(run) if device == "cuda" else run
        return lambda repeat: median_ms(timed, repeat)

    return make_timer
