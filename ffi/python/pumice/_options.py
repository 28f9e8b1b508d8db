"""The options of sessions and of runs."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from os import PathLike

from . import _native
from ._environment import CPU, OrtEpDevice
from .errors import InvalidArgument, NotImplemented

Settings = Mapping[str, object]


def as_text(settings: Settings | None) -> dict[str, str]:
    """Write each setting as text."""
    return {str(key): _text_of(value) for key, value in (settings or {}).items()}


def _text_of(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


class GraphOptimizationLevel(IntEnum):
    """A hint. Pumice optimises fully at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """A hint. Pumice runs one step at a time, on all its threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """A hint."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    """How to choose a provider. `PREFER_GPU` and `MAX_PERFORMANCE` take a GPU if one works."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


class SessionOptions:
    """How to load a model. `set_option` gives any of Pumice's own options."""

    # A misspelt attribute must not pass in silence.
    __slots__ = (
        "_native", "_providers", "enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse",
        "enable_profiling", "execution_mode", "execution_order", "graph_optimization_level",
        "inter_op_num_threads", "intra_op_num_threads", "log_severity_level", "log_verbosity_level",
        "logid", "optimized_model_filepath", "profile_file_prefix", "use_deterministic_compute",
        "use_per_session_threads",
    )  # fmt: skip

    def __init__(self) -> None:
        """Start with ONNX Runtime's defaults."""
        self.intra_op_num_threads = 0
        self.log_severity_level = -1
        self.enable_profiling = False
        self.profile_file_prefix: str | PathLike[str] = "onnxruntime_profile_"
        self.optimized_model_filepath: str | PathLike[str] = ""
        # These only steer how ONNX Runtime itself works, and are only given back.
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.inter_op_num_threads = 0
        self.log_verbosity_level = 0
        self.logid = ""
        self.use_deterministic_compute = False
        self.use_per_session_threads = True

        self._native = _native.SessionOptions()
        self._providers: dict[str, dict[str, str]] = {}

    def set_option(self, key: str, value: object) -> None:
        """Set one of Pumice's options, such as `mem_limit` to `"512MiB"`, or a list of values."""
        self._native.configure(f"pumice.{key}", _text_of(value))

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Add a configuration entry. One whose key starts with `pumice.` is an option."""
        self._native.configure(key, value)

    def get_session_config_entry(self, key: str) -> str:
        """Give the value of an entry that was added."""
        if (value := self._native.entry(key)) is None:
            raise RuntimeError(f"there is no configuration entry `{key}`")
        return value

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Have the session report this size for the axes of that name."""
        self._native.fix_axis(name, size)

    def set_load_cancellation_flag(self, cancels: bool) -> None:
        """Stop a load that uses these options, from another thread."""
        self._native.cancel_load(cancels)

    def add_provider(self, name: str, options: Settings | None = None) -> None:
        """Add a provider, which must work here, after any others."""
        self._native.append(name, list(as_text(options).items()))
        self._providers[name] = as_text(options)

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Settings) -> None:
        """Add the provider of these devices, on the first of them."""
        if len({device.ep_name for device in devices}) != 1:
            raise InvalidArgument("there must be devices, all of one provider")
        name, index = devices[0].ep_name, devices[0].device.device_id
        self.add_provider(name, options if name == CPU else {**options, "device_id": index})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Add the provider that this policy comes to."""
        self._native.follow_policy(policy)

    def has_providers(self) -> bool:
        """Say whether any provider has been added."""
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        """Refuse: Pumice has no interface for such operators."""
        raise NotImplemented(f"Pumice cannot load the custom operators in {path}")  # noqa: F901

    def _completed(self) -> _native.SessionOptions:
        return self._native.completed(
            self.intra_op_num_threads,
            self.log_severity_level,
            self.profile_file_prefix if self.enable_profiling else None,
            self.optimized_model_filepath or None,
        )


class RunOptions(_native.RunOptions):
    """How to run. Setting `terminate` stops the runs that use it, from any thread."""

    # These are only given back.
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    only_execute_path_to_fetches = False
