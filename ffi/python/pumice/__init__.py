"""The Pumice ONNX runtime, with the interface of ONNX Runtime: `import pumice as ort`."""

from . import errors
from ._environment import (
    ORT_VERSION,
    PUMICE_VERSION,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_ep_devices,
    get_version_string,
    preload_dlls,
    print_debug_info,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from ._frame import Frame, Plane
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
    RunOptions,
    SessionOptions,
)
from ._session import InferenceSession, MemoryUse, ModelMetadata, NodeArg
from ._tools import calibrate, compile_model
from ._values import IOBinding, OrtValue

# Programs compare this with the releases of ONNX Runtime.
__version__ = ORT_VERSION

__all__ = [
    "ORT_VERSION",
    "PUMICE_VERSION",
    "ExecutionMode",
    "ExecutionOrder",
    "Frame",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "MemoryUse",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "Plane",
    "RunOptions",
    "SessionOptions",
    "calibrate",
    "compile_model",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "errors",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
