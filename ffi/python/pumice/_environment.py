"""What concerns the whole process: the log, the providers and their devices, and shared arenas."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from . import _native

CPU = "CPUExecutionProvider"
ORT_VERSION = f"1.{_native.RELEASE}.0"
PUMICE_VERSION = _native.VERSION

LOGGER = logging.getLogger("pumice")
# By ONNX Runtime's severities, from verbose to fatal.
LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def follow_log_level() -> None:
    """Have the library make only the records that the logger would now take."""
    _native.set_log_level(LOGGER.getEffectiveLevel())


def set_default_logger_severity(severity: int) -> None:
    """Set the level of the logger `pumice`: 0 is verbose, 2 has warnings, and 4 nothing."""
    if severity not in range(len(LEVELS)):
        raise RuntimeError(f"the severity must be from 0 to 4, not {severity}")
    LOGGER.setLevel(LEVELS[severity])
    follow_log_level()


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accept a verbosity. The log has no levels below the verbose one."""


def enable_telemetry_events() -> None:
    """Accept the choice. Pumice has no telemetry."""


def disable_telemetry_events() -> None:
    """Accept the choice. Pumice has no telemetry."""


def preload_dlls(*_: object, **__: object) -> None:
    """Accept the call. Pumice loads a GPU's libraries when it opens the GPU."""


def set_seed(seed: int) -> None:
    """Warn that it has no effect: only a node's own `seed` makes its random numbers repeat."""
    LOGGER.warning("set_seed(%d) has no effect in Pumice; give the nodes a `seed`", seed)


def print_debug_info() -> None:
    """Print the version and the providers that work here."""
    print(get_build_info(), *get_available_providers(), sep="\n")


def get_version_string() -> str:
    """Give the release of ONNX Runtime whose interface this is."""
    return ORT_VERSION


def get_build_info() -> str:
    """Say that this is Pumice, and which."""
    return f"{ORT_VERSION}+pumice-{PUMICE_VERSION}"


def get_all_providers() -> list[str]:
    """List the providers that Pumice stands for, whether or not they work here."""
    return ["MIGraphXExecutionProvider", "ROCMExecutionProvider", CPU]


def get_available_providers() -> list[str]:
    """List the providers that work here, the best first. The first call opens any AMD GPU."""
    follow_log_level()
    return _native.available_providers()


def get_device() -> str:
    """Give `GPU` if an AMD GPU works, and otherwise `CPU`."""
    return "CPU" if get_available_providers() == [CPU] else "GPU"


class OrtHardwareDeviceType(IntEnum):
    """A kind of hardware."""

    CPU = 0
    GPU = 1
    NPU = 2


@dataclass(frozen=True)
class OrtHardwareDevice:
    """A processor or a GPU. `device_id` is its number among those of its kind."""

    type: OrtHardwareDeviceType
    device_id: int
    vendor: str
    vendor_id: int
    metadata: dict[str, str]


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider on one piece of hardware."""

    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "Pumice"
    ep_metadata: dict[str, str] = field(default_factory=lambda: {"version": PUMICE_VERSION})
    ep_options: dict[str, str] = field(default_factory=dict)


def get_ep_devices() -> list[OrtEpDevice]:
    """List each provider that works here on each of its devices."""
    devices = []
    for name, index, description, vendor, vendor_id in _native.devices():
        kind = OrtHardwareDeviceType.CPU if name == CPU else OrtHardwareDeviceType.GPU
        hardware = OrtHardwareDevice(kind, index, vendor, vendor_id, {"Description": description})
        devices.append(OrtEpDevice(name, hardware))
    return devices


class OrtAllocatorType(IntEnum):
    """A kind of allocator, which is only given back."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    """A use of memory, which is only given back."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    """A kind of memory: `Cpu`, or `Hip` for a GPU's."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """An arena's limit and strategy, by name or in that order. Other settings have no effect."""

    def __init__(self, settings: Mapping[str, int] | int, *others: int) -> None:
        """Take 0 for no limit, and -1 for the usual strategy."""
        if not isinstance(settings, Mapping):
            settings = dict(
                zip(("max_mem", "arena_extend_strategy"), (settings, *others), strict=False)
            )
        self.max_mem = settings.get("max_mem", 0)
        self.arena_extend_strategy = settings.get("arena_extend_strategy", -1)


def create_and_register_allocator(
    mem_info: OrtMemoryInfo, arena_config: OrtArenaCfg | None
) -> None:
    """Set the arena of the sessions that have the entry `session.use_env_allocators`."""
    config = arena_config or OrtArenaCfg({})
    settings = [
        ("max_mem", config.max_mem),
        ("arena_extend_strategy", config.arena_extend_strategy),
    ]
    _native.register_arena((mem_info.name, mem_info.device_id), settings)
