"""Compiling a model ahead of time, and calibrating it for int8."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Literal

from . import _native
from ._convert import Array, from_array
from ._environment import follow_log_level
from ._options import Settings, as_text
from ._session import Model


def compile_model(
    model: Model,
    output: str | PathLike[str],
    archs: Sequence[str] = (),
    options: Settings | None = None,
    int8_weights: bool = False,
) -> None:
    """Write a model that starts at once on `archs`, such as `avx2` or `gfx1103`, or else here.

    With `int8_weights`, those that int8 rounds are stored in bytes and not as floats.
    """
    follow_log_level()
    _native.compile(model, output, archs, list(as_text(options).items()), int8_weights)


def calibrate(
    model: Model,
    samples: Iterable[Mapping[str, Array]],
    output: str | PathLike[str],
    method: Literal["min-max", "percentile", "entropy"] = "percentile",
    percentile: float = 99.999,
    options: Settings | None = None,
    max_error: float | None = None,
) -> dict[str, float]:
    """Write the table that int8 needs, and give its ranges. Each sample is a run's inputs.

    With `max_error`, the table keeps in floats the fewest layers that hold each output's relative
    error within that. The samples are read more than once, so those of an iterator are all kept.
    """
    follow_log_level()
    settings = list(as_text(options).items())
    calibrator = _native.Calibrator(model, output, settings, method, percentile)
    if isinstance(samples, Iterator):
        samples = list(samples)

    def values() -> Iterator[dict[str, _native.Value]]:
        for sample in samples:
            if not isinstance(sample, Mapping):
                message = "`samples` must hold one dict of inputs by name for each run"
                raise TypeError(message)
            yield {name: from_array(array) for name, array in sample.items()}

    while calibrator.start_pass():
        for sample in values():
            calibrator.observe(sample)
    return calibrator.save(max_error, [] if max_error is None else list(values()))
