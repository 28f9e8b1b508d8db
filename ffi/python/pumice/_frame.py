"""A camera's buffer as a run's input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._values import OrtValue

# Left, top, width and height.
Crop = Sequence[int]


class Plane(NamedTuple):
    """A dma-buf's descriptor, the bytes before the plane's first row, and those between rows."""

    fd: int
    offset: int
    pitch: int


class Frame:
    """A buffer that runs read where it is. `InferenceSession.import_frame` makes one."""

    def __init__(self, frame: _native.Frame, names: Sequence[str]) -> None:
        self._frame, self._names = frame, names

    @contextmanager
    def read(self, crop: Crop | None = None) -> Iterator[dict[str, Any]]:
        """Give the feed that stands for the picture, or a crop. Do not refill it meanwhile."""
        picture, numbers = self._frame.begin(crop)
        try:
            values = OrtValue(picture), np.array(numbers, np.int32)
            yield dict(zip(self._names, values, strict=True))
        finally:
            self._frame.end()

    @property
    def is_copied(self) -> bool:
        """Whether each run copies it, because the GPU's driver would not import it."""
        return self._frame.is_copied()
