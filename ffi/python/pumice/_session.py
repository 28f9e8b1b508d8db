"""A loaded model."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._environment import CPU, LOGGER, follow_log_level, get_available_providers
from ._frame import Crop, Frame, Plane
from ._options import RunOptions, SessionOptions, Settings, as_text
from ._values import IOBinding, OrtValue
from .errors import EPFail, Error

Model = str | bytes | os.PathLike[str]
Providers = Sequence[str | tuple[str, Settings]]
Names = Sequence[str] | None
Shapes = Mapping[str, Sequence[int]]
T = TypeVar("T")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open axis is its name in the model, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of it."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class MemoryUse:
    """The bytes that a session's runtime holds now, the most that it has held, and its limit."""

    held: int
    peak: int
    limit: int | None


def _choose(providers: Providers | None, options: Sequence[Settings] | None) -> dict[str, Settings]:
    """Pair each provider with its options, and pass over those that do not work here."""
    if providers is None:
        return {}
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise ValueError("`providers` must be a sequence")
    if options is not None:
        if len(options) != len(providers) or not all(isinstance(it, str) for it in providers):
            raise ValueError("`provider_options` must have one entry for each name in `providers`")
        providers = [(str(name), given) for name, given in zip(providers, options, strict=True)]
    chosen: dict[str, Settings] = {}
    for provider in providers:
        match (provider, {}) if isinstance(provider, str) else provider:
            case (str(name), Mapping() as settings):
                pass
            case _:
                raise ValueError("a provider must be a name, or a name and a dictionary")
        if name != CPU and name not in (available := get_available_providers()):
            message = f"Specified provider '{name}' is not in available provider names: {available}"
            warnings.warn(message, stacklevel=4)
        else:
            chosen.setdefault(name, _for_cpu(settings) if name == CPU else settings)
    return chosen


def _for_cpu(settings: Settings) -> Settings:
    """Leave out what is meant for other providers: ONNX Runtime's CPU provider takes any key."""
    given = {key: value for key, value in as_text(settings).items() if key != "device_id"}
    if foreign := sorted(key for key in given if not _native.is_cpu_setting(key)):
        LOGGER.warning("the CPU provider has no option %s", ", ".join(foreign))
    return {key: value for key, value in given.items() if key not in foreign}


def _stamp(model: Path | bytes) -> tuple[int, ...] | None:
    """Give what tells a file from any that replaces it."""
    if isinstance(model, bytes) or not model.is_file():
        return None
    facts = model.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


_SESSIONS: "WeakValueDictionary[int, InferenceSession]" = WeakValueDictionary()


def _forget_inherited() -> None:
    """Have each session of a forked child load its model again, if it is ever used."""
    for session in _SESSIONS.values():
        vars(session).pop("_sess", None)


os.register_at_fork(after_in_child=_forget_inherited)


class InferenceSession:
    """A model that is ready to run, from any number of threads at once."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Settings] | None = None,
        **kwargs: object,
    ) -> None:
        """Load an ONNX or compiled model. With no provider it runs on the CPU.

        The other keywords of ONNX Runtime, such as `disabled_optimizers`, have no effect.
        """
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model cannot be loaded from {type(path_or_bytes)}")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._open(providers, provider_options)

    def _open(self, providers: Providers | None, settings: Sequence[Settings] | None) -> None:
        follow_log_level()
        options, given = self._sess_options._completed(), dict(self._sess_options._providers)
        for name, chosen in _choose(providers, settings).items():
            options.append(name, list(given.setdefault(name, as_text(chosen)).items()))
        model = Path(self._model_path).absolute() if self._model_path else self._model_bytes or b""
        stamp = _stamp(model)
        self._sess = _native.Session(self._model_path or model, options)
        self._origin = model, stamp, options
        _SESSIONS[id(self)] = self
        self._inputs_meta, self._outputs_meta, self._overridable_initializers = (
            [NodeArg(*argument) for argument in group] for group in self._sess.arguments()
        )
        self._providers = self._sess.providers()
        given.pop(CPU, None)
        self._provider_options = {name: given.get(name, {}) for name in self._providers}

    @cached_property
    def _sess(self) -> _native.Session:
        # Only a forked child gets here. What it inherits has no threads, and may have a lock held.
        model, stamp, options = self._origin
        if isinstance(model, Path) and (stamp is None or _stamp(model) != stamp):
            raise EPFail(f"a forked process must load {model} again, but it has changed or gone")
        return _native.Session(model, options)

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all. Row-major arrays are read where they are."""
        return self._sess.run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Run, and give values in the place of arrays."""
        values = self._sess.run_for_values(output_names, input_dict_ort_values, run_options)
        return [OrtValue(value) for value in values]

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], T, str], object],
        user_data: T,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which calls back with the results, the data, and any error."""

        def finish(results: list[Any], error: str) -> None:
            callback(results, user_data, error)

        self._sess.run_later(output_names, input_feed, run_options, finish)

    def io_binding(self) -> IOBinding:
        """Make a binding for this session."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on what is bound."""
        if iobinding._session is not self._sess:
            raise ValueError("the binding is another session's, or was made before a fork")
        try:
            iobinding._binding.run(self._sess, run_options)
        except Error as why:
            raise RuntimeError(str(why)) from why

    def get_inputs(self) -> list[NodeArg]:
        """List what a run takes."""
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        """List what a run gives."""
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """List the weights that a run may replace."""
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        """Give what the file says of its model."""
        return ModelMetadata(*self._sess.metadata())

    def get_session_options(self) -> SessionOptions:
        """Give the options that it was loaded with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """List the providers that it runs on."""
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Give the options that each of those but the CPU's was given."""
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Settings] | None = None
    ) -> None:
        """Load the model again, for other providers."""
        self._open(providers, provider_options)

    def disable_fallback(self) -> None:
        """Accept the choice. A session never changes its device."""

    def enable_fallback(self) -> None:
        """Accept the choice. A session never changes its device."""

    def end_profiling(self) -> str:
        """Complete the profile and give its path, which is empty if there is none."""
        return os.fspath(self._sess.end_profile() or "")

    def get_profiling_start_time_ns(self) -> int:
        """Give when the profile started, since 1970."""
        return self._sess.profile_start()

    def get_device_name(self) -> str:
        """Give Pumice's name for the device, such as `cpu` or `rocm:0`."""
        return self._sess.device()

    def memory_use(self) -> MemoryUse:
        """Give what the session's weights and arenas hold."""
        return MemoryUse(*self._sess.memory_use())

    def predict_peak(self, shapes: Shapes | None = None, runs: int = 1) -> int | None:
        """Give the least `mem_limit` for so many runs at once, or None if that depends on data.

        `shapes` has that of each input whose sizes the model leaves open.
        """
        return self._sess.predict(dict(shapes or {}), runs)

    def reserve(self, shapes: Shapes | None = None, runs: int = 1) -> None:
        """Take the memory for such runs now, so that none fails for lack of it."""
        self._sess.reserve(dict(shapes or {}), runs)

    def shrink(self) -> None:
        """Give back the memory that idle runs keep, except what is reserved."""
        self._sess.shrink()

    def import_frame(
        self, fourcc: str | int, size: Sequence[int], planes: Sequence[Plane], modifier: int = 0
    ) -> Frame:
        """Make a dma-buf readable for a model with a `frame_format`. Do it once for each buffer.

        `fourcc` is DRM's or V4L2's, such as "NV12", and `size` is the width and the height.
        """
        if isinstance(fourcc, str):
            if len(fourcc.encode()) != 4:
                raise ValueError(f"a fourcc has four characters, unlike {fourcc!r}")
            fourcc = int.from_bytes(fourcc.encode(), "little")
        if isinstance(planes, Plane):
            raise TypeError("`planes` is a list, even of one plane")
        width, height = size
        frame = _native.Frame(self._sess, (fourcc, modifier), (width, height), planes)
        return Frame(frame, self._sess.frame_inputs())

    def map_to_frame(self, points: ArrayLike, crop: Crop) -> NDArray[np.float32]:
        """Give where points of the model's image are in the frame, for a run that saw `crop`.

        The last axis has pairs of x and y, so it may be a box's left, top, right and bottom.
        """
        if crop is None:
            raise TypeError("`crop` is needed: for a whole frame, give 0, 0, width and height")
        given = np.asarray(points, np.float32)
        if not given.ndim or given.shape[-1] % 2:
            raise ValueError(f"points of shape {given.shape} are not pairs of x and y")
        mapped = self._sess.map_to_frame(crop, given.reshape(-1, 2).tolist())
        return np.array(mapped, np.float32).reshape(given.shape)
