//! Every function, constant and layout that Pumice takes from HIP, hipRTC, CUDA and NVRTC.

use std::{
    ffi::{c_char, c_int, c_uint, c_ulonglong, c_void},
    mem::offset_of,
};

use pumice_core::Result;

use super::{
    Platform,
    table::{Symbol, Symbols},
};

/// A pointer that only the library follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(pub usize);

pub(super) type ContextHandle = Handle;
pub(super) type StreamHandle = Handle;
pub(super) type EventHandle = Handle;
pub(super) type ModuleHandle = Handle;
pub(super) type FunctionHandle = Handle;
pub(super) type GraphHandle = Handle;
pub(super) type ExecutableHandle = Handle;
pub(super) type ProgramHandle = Handle;
pub(super) type ExternalHandle = Handle;
pub(super) type DevicePointer = usize;

// Enumerations stay integers, because a newer library may return a value that is not known here.
pub(super) type Status = c_int;
pub(super) type CompilerStatus = c_int;
pub(super) type ComgrStatus = c_int;
pub(super) type DeviceAttribute = c_int;
pub(super) type PointerAttribute = c_int;
pub(super) type CaptureMode = c_int;
pub(super) type CaptureStatus = c_int;

/// Room for either layout of `hipDeviceProp_t`, of which only the target's name is read.
#[repr(C, align(8))]
pub(super) struct DeviceProperties(pub [u8; PROPERTIES_SIZE_6]);

/// `hipExternalMemoryHandleDesc`, with room for the fields that later releases reserve.
#[derive(Default)]
#[repr(C)]
pub(super) struct ExternalDescription {
    pub kind: c_int,
    pub _padding: c_int,
    pub fd: c_int,
    pub _other_handles: [c_int; 3],
    pub size: c_ulonglong,
    pub _flags: [c_uint; 18],
}

/// `hipExternalMemoryBufferDesc`, likewise.
#[derive(Default)]
#[repr(C)]
pub(super) struct ExternalRange {
    pub offset: c_ulonglong,
    pub size: c_ulonglong,
    pub _flags: [c_uint; 18],
}

const _: () = assert!(
    offset_of!(ExternalDescription, fd) == EXTERNAL_FD_OFFSET
        && offset_of!(ExternalDescription, size) == EXTERNAL_SIZE_OFFSET
        && offset_of!(ExternalRange, size) == RANGE_SIZE_OFFSET
);

table! {
    /// What libamdhip64 and libcuda both do, with the same signature.
    Runtime, also linked by "hip-link";
    init = hipInit | cuInit(flags: c_uint) -> Status;
    version = hipRuntimeGetVersion | cuDriverGetVersion(version: *mut c_int) -> Status;
    device_count = hipGetDeviceCount | cuDeviceGetCount(count: *mut c_int) -> Status;
    device_get = hipDeviceGet | cuDeviceGet(device: *mut c_int, ordinal: c_int) -> Status;
    device_name = hipDeviceGetName | cuDeviceGetName
        (name: *mut c_char, capacity: c_int, device: c_int) -> Status;
    device_attribute = hipDeviceGetAttribute | cuDeviceGetAttribute
        (value: *mut c_int, attribute: DeviceAttribute, device: c_int) -> Status;
    total_memory = hipDeviceTotalMem | cuDeviceTotalMem_v2
        (bytes: *mut usize, device: c_int) -> Status;

    memory_info = hipMemGetInfo | cuMemGetInfo_v2(free: *mut usize, total: *mut usize) -> Status;
    allocate = hipMalloc | cuMemAlloc_v2(address: *mut DevicePointer, bytes: usize) -> Status;
    free = hipFree | cuMemFree_v2(address: DevicePointer) -> Status;
    allocate_pinned = hipHostMalloc | cuMemHostAlloc
        (address: *mut *mut c_void, bytes: usize, flags: c_uint) -> Status;
    free_pinned = hipHostFree | cuMemFreeHost(address: *mut c_void) -> Status;
    map_pinned = hipHostGetDevicePointer | cuMemHostGetDevicePointer_v2
        (mapped: *mut DevicePointer, address: *mut c_void, flags: c_uint) -> Status;
    pointer_attribute = hipPointerGetAttribute | cuPointerGetAttribute
        (value: *mut c_void, attribute: PointerAttribute, address: DevicePointer) -> Status;
    upload = hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2
        (to: DevicePointer, from: *const c_void, bytes: usize, stream: StreamHandle) -> Status;
    download = hipMemcpyDtoHAsync | cuMemcpyDtoHAsync_v2
        (to: *mut c_void, from: DevicePointer, bytes: usize, stream: StreamHandle) -> Status;
    copy = hipMemcpyDtoDAsync | cuMemcpyDtoDAsync_v2
        (to: DevicePointer, from: DevicePointer, bytes: usize, stream: StreamHandle) -> Status;

    stream_create = hipStreamCreateWithFlags | cuStreamCreate
        (stream: *mut StreamHandle, flags: c_uint) -> Status;
    stream_destroy = hipStreamDestroy | cuStreamDestroy_v2(stream: StreamHandle) -> Status;
    stream_query = hipStreamQuery | cuStreamQuery(stream: StreamHandle) -> Status;
    stream_wait_event = hipStreamWaitEvent | cuStreamWaitEvent
        (stream: StreamHandle, event: EventHandle, flags: c_uint) -> Status;

    event_create = hipEventCreateWithFlags | cuEventCreate
        (event: *mut EventHandle, flags: c_uint) -> Status;
    event_destroy = hipEventDestroy | cuEventDestroy_v2(event: EventHandle) -> Status;
    event_record = hipEventRecord | cuEventRecord
        (event: EventHandle, stream: StreamHandle) -> Status;
    event_query = hipEventQuery | cuEventQuery(event: EventHandle) -> Status;
    event_elapsed = hipEventElapsedTime | cuEventElapsedTime
        (milliseconds: *mut f32, start: EventHandle, end: EventHandle) -> Status;

    module_load = hipModuleLoadData | cuModuleLoadData
        (module: *mut ModuleHandle, image: *const c_void) -> Status;
    module_unload = hipModuleUnload | cuModuleUnload(module: ModuleHandle) -> Status;
    module_function = hipModuleGetFunction | cuModuleGetFunction
        (function: *mut FunctionHandle, module: ModuleHandle, name: *const c_char) -> Status;
    launch = hipModuleLaunchKernel | cuLaunchKernel(
        function: FunctionHandle,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: StreamHandle,
        parameters: *mut *mut c_void, extra: *mut *mut c_void
    ) -> Status;

    capture_begin = hipStreamBeginCapture | cuStreamBeginCapture_v2
        (stream: StreamHandle, mode: CaptureMode) -> Status;
    capture_end = hipStreamEndCapture | cuStreamEndCapture
        (stream: StreamHandle, graph: *mut GraphHandle) -> Status;
    capture_status = hipStreamIsCapturing | cuStreamIsCapturing
        (stream: StreamHandle, status: *mut CaptureStatus) -> Status;
    exchange_capture_mode = hipThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode
        (mode: *mut CaptureMode) -> Status;
    graph_destroy = hipGraphDestroy | cuGraphDestroy(graph: GraphHandle) -> Status;
    graph_instantiate = hipGraphInstantiateWithFlags | cuGraphInstantiateWithFlags
        (executable: *mut ExecutableHandle, graph: GraphHandle, flags: c_ulonglong) -> Status;
    graph_launch = hipGraphLaunch | cuGraphLaunch
        (executable: ExecutableHandle, stream: StreamHandle) -> Status;
    executable_destroy = hipGraphExecDestroy | cuGraphExecDestroy
        (executable: ExecutableHandle) -> Status;
}

table! {
    /// What libamdhip64 does its own way.
    Hip, also linked by "hip-link";
    error_name = hipGetErrorName(status: Status) -> *const c_char;
    error_text = hipGetErrorString(status: Status) -> *const c_char;
    take_last_error = hipGetLastError() -> Status;
    current_device = hipGetDevice(ordinal: *mut c_int) -> Status;
    set_device = hipSetDevice(ordinal: c_int) -> Status;
}

table! {
    /// Importing a dma-buf, which CUDA does only on Tegra.
    HipImport;
    import = hipImportExternalMemory
        (memory: *mut ExternalHandle, description: *const ExternalDescription) -> Status;
    map = hipExternalMemoryGetMappedBuffer
        (address: *mut *mut c_void, memory: ExternalHandle, range: *const ExternalRange) -> Status;
    destroy = hipDestroyExternalMemory(memory: ExternalHandle) -> Status;
}

table! {
    /// HIP 5's layout of the properties, which later releases keep under this name.
    Hip5, also linked by "hip-link";
    properties = hipGetDeviceProperties(into: *mut DeviceProperties, ordinal: c_int) -> Status;
}

table! {
    /// The layout of the properties from HIP 6 on.
    Hip6;
    properties = hipGetDevicePropertiesR0600(into: *mut DeviceProperties, ordinal: c_int) -> Status;
}

table! {
    /// What libcuda does its own way.
    Cuda;
    error_name = cuGetErrorName(status: Status, name: *mut *const c_char) -> Status;
    error_text = cuGetErrorString(status: Status, text: *mut *const c_char) -> Status;
    retain_context = cuDevicePrimaryCtxRetain(context: *mut ContextHandle, device: c_int) -> Status;
    current_context = cuCtxGetCurrent(context: *mut ContextHandle) -> Status;
    set_context = cuCtxSetCurrent(context: ContextHandle) -> Status;
}

table! {
    /// libhiprtc and libnvrtc.
    Rtc;
    version = hiprtcVersion | nvrtcVersion(major: *mut c_int, minor: *mut c_int) -> CompilerStatus;
    error_text = hiprtcGetErrorString | nvrtcGetErrorString
        (status: CompilerStatus) -> *const c_char;
    create = hiprtcCreateProgram | nvrtcCreateProgram(
        program: *mut ProgramHandle, source: *const c_char, name: *const c_char,
        header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char
    ) -> CompilerStatus;
    destroy = hiprtcDestroyProgram | nvrtcDestroyProgram
        (program: *mut ProgramHandle) -> CompilerStatus;
    compile = hiprtcCompileProgram | nvrtcCompileProgram
        (program: ProgramHandle, count: c_int, options: *const *const c_char) -> CompilerStatus;
    log_size = hiprtcGetProgramLogSize | nvrtcGetProgramLogSize
        (program: ProgramHandle, bytes: *mut usize) -> CompilerStatus;
    log = hiprtcGetProgramLog | nvrtcGetProgramLog
        (program: ProgramHandle, into: *mut c_char) -> CompilerStatus;
    code_size = hiprtcGetCodeSize | nvrtcGetCUBINSize
        (program: ProgramHandle, bytes: *mut usize) -> CompilerStatus;
    code = hiprtcGetCode | nvrtcGetCUBIN
        (program: ProgramHandle, into: *mut c_char) -> CompilerStatus;
}

table! {
    /// libamd_comgr, which hipRTC compiles with, and which knows the targets that it can.
    Comgr;
    target_count = amd_comgr_get_isa_count(count: *mut usize) -> ComgrStatus;
    target_name = amd_comgr_get_isa_name(index: usize, name: *mut *const c_char) -> ComgrStatus;
}

constants! {
    SUCCESS: Status = 0, "hipSuccess" | "CUDA_SUCCESS";
    INVALID_VALUE: Status = 1, "hipErrorInvalidValue" | "CUDA_ERROR_INVALID_VALUE";
    OUT_OF_MEMORY: Status = 2, "hipErrorOutOfMemory" | "CUDA_ERROR_OUT_OF_MEMORY";
    DEINITIALIZED: Status = 4, "hipErrorDeinitialized" | "CUDA_ERROR_DEINITIALIZED";
    ECC_FAILURE: Status = 214, "hipErrorECCNotCorrectable" | "CUDA_ERROR_ECC_UNCORRECTABLE";
    NOT_READY: Status = 600, "hipErrorNotReady" | "CUDA_ERROR_NOT_READY";
    ILLEGAL_ADDRESS: Status = 700, "hipErrorIllegalAddress" | "CUDA_ERROR_ILLEGAL_ADDRESS";
    LAUNCH_TIMEOUT: Status = 702, "hipErrorLaunchTimeOut" | "CUDA_ERROR_LAUNCH_TIMEOUT";
    DESTROYED: Status = 709, "hipErrorContextIsDestroyed" | "CUDA_ERROR_CONTEXT_IS_DESTROYED";
    ASSERTION: Status = 710, "hipErrorAssert" | "CUDA_ERROR_ASSERT";
    STACK_FAULT: Status = 714, "CUDA_ERROR_HARDWARE_STACK_ERROR";
    ILLEGAL_INSTRUCTION: Status = 715, "CUDA_ERROR_ILLEGAL_INSTRUCTION";
    MISALIGNED_ADDRESS: Status = 716, "CUDA_ERROR_MISALIGNED_ADDRESS";
    WRONG_ADDRESS_SPACE: Status = 717, "CUDA_ERROR_INVALID_ADDRESS_SPACE";
    INVALID_PROGRAM_COUNTER: Status = 718, "CUDA_ERROR_INVALID_PC";
    LAUNCH_FAILURE: Status = 719, "hipErrorLaunchFailure" | "CUDA_ERROR_LAUNCH_FAILED";

    COMGR_SUCCESS: ComgrStatus = 0, "AMD_COMGR_STATUS_SUCCESS";
    COMPILER_SUCCESS: CompilerStatus = 0, "HIPRTC_SUCCESS" | "NVRTC_SUCCESS";
    COMPILER_OUT_OF_MEMORY: CompilerStatus = 1,
        "HIPRTC_ERROR_OUT_OF_MEMORY" | "NVRTC_ERROR_OUT_OF_MEMORY";

    PINNED_PORTABLE: c_uint = 1, "hipHostMallocPortable" | "CU_MEMHOSTALLOC_PORTABLE";
    PINNED_MAPPED: c_uint = 2, "hipHostMallocMapped" | "CU_MEMHOSTALLOC_DEVICEMAP";
    STREAM_NON_BLOCKING: c_uint = 1, "hipStreamNonBlocking" | "CU_STREAM_NON_BLOCKING";
    EVENT_TIMED: c_uint = 0, "hipEventDefault" | "CU_EVENT_DEFAULT";
    EVENT_UNTIMED: c_uint = 2, "hipEventDisableTiming" | "CU_EVENT_DISABLE_TIMING";
    POINTER_DEVICE: PointerAttribute = 9,
        "HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL" | "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL";
    CAPTURE_THREAD_LOCAL: CaptureMode = 1,
        "hipStreamCaptureModeThreadLocal" | "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL";
    CAPTURE_RELAXED: CaptureMode = 2,
        "hipStreamCaptureModeRelaxed" | "CU_STREAM_CAPTURE_MODE_RELAXED";
    NOT_CAPTURING: CaptureStatus = 0,
        "hipStreamCaptureStatusNone" | "CU_STREAM_CAPTURE_STATUS_NONE";

    HIP_LAUNCH_BUFFER: usize = 1, "HIP_LAUNCH_PARAM_BUFFER_POINTER";
    HIP_LAUNCH_BUFFER_SIZE: usize = 2, "HIP_LAUNCH_PARAM_BUFFER_SIZE";
    HIP_LAUNCH_END: usize = 3, "HIP_LAUNCH_PARAM_END";

    HIP_CLOCK: DeviceAttribute = 5, "hipDeviceAttributeClockRate";
    HIP_INTEGRATED: DeviceAttribute = 16, "hipDeviceAttributeIntegrated";
    HIP_MULTIPROCESSORS: DeviceAttribute = 63, "hipDeviceAttributeMultiprocessorCount";
    HIP_WAVE_SIZE: DeviceAttribute = 87, "hipDeviceAttributeWarpSize";
    CUDA_WAVE_SIZE: DeviceAttribute = 10, "CU_DEVICE_ATTRIBUTE_WARP_SIZE";
    CUDA_CLOCK: DeviceAttribute = 13, "CU_DEVICE_ATTRIBUTE_CLOCK_RATE";
    CUDA_MULTIPROCESSORS: DeviceAttribute = 16, "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT";
    CUDA_INTEGRATED: DeviceAttribute = 18, "CU_DEVICE_ATTRIBUTE_INTEGRATED";
    CUDA_MAJOR: DeviceAttribute = 75, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR";
    CUDA_MINOR: DeviceAttribute = 76, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR";

    EXTERNAL_FD: c_int = 1, "hipExternalMemoryHandleTypeOpaqueFd";
    EXTERNAL_FD_OFFSET: usize = 8, "offsetof(hipExternalMemoryHandleDesc, handle.fd)";
    EXTERNAL_SIZE_OFFSET: usize = 24, "offsetof(hipExternalMemoryHandleDesc, size)";
    RANGE_SIZE_OFFSET: usize = 8, "offsetof(hipExternalMemoryBufferDesc, size)";

    PROPERTIES_SIZE_6: usize = 1472, "sizeof(hipDeviceProp_tR0600)";
    TARGET_OFFSET_5: usize = 396, "offsetof(hipDeviceProp_tR0000, gcnArchName)";
    TARGET_OFFSET_6: usize = 1160, "offsetof(hipDeviceProp_tR0600, gcnArchName)";
}
