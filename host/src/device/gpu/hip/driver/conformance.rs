//! Holds the declarations of `api.rs` and `math_api.rs` against the vendors' headers, by turning
//! them into C++ assertions, and against the symbols of HIP 5 and 7, MIOpen and rocBLAS. Loading the
//! other real libraries checks theirs.
//!
//! ROCm 7 comes from a suite that moves, so only `.ci/amd-runtime` runs the tests named `hip7`.

use std::{
    env,
    fmt::Write as _,
    fs,
    io::Write as _,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
};

use super::{
    api::{CONSTANTS, Comgr, Cuda, Hip, Hip5, Hip6, HipImport, Rtc, Runtime},
    math_api::{self, Miopen, Rocblas},
};

/// A function as `table!` declared it.
#[derive(Clone, Copy)]
pub struct Declaration {
    pub symbols: &'static [&'static str],
    /// The result and then the parameters, each as Rust spells it and with its size.
    pub types: &'static [(&'static str, usize)],
}

/// Where `.ci/setup-amd-runtime` unpacks ROCm 7.
const HIP_7: &str = "amd-runtime/root/usr";

/// Signatures are compared without `const`, which the headers place unevenly.
const COMMON: &str = "
    #include <cstddef>
    #include <cstdio>
    #include <type_traits>
    template <class T> struct Bare { using Type = T; };
    template <class T> struct Bare<T*> { using Type = typename Bare<std::remove_cv_t<T>>::Type*; };
    template <class R, class... P> struct Bare<R(P...)> {
        using Type = typename Bare<R>::Type(typename Bare<P>::Type...);
    };
    using c_void = void; using c_char = char; using c_int = int;
    using c_uint = unsigned; using c_ulonglong = unsigned long long; using usize = size_t;
    using f32 = float;
";

const AMD: &str = "
    #define __HIP_PLATFORM_AMD__
    #define __HIP_DISABLE_CPP_FUNCTIONS__
    #include <amd_comgr/amd_comgr.h>
    #include <hip/hip_runtime_api.h>
    #include <hip/hiprtc.h>
    #if HIP_VERSION_MAJOR >= 6
    #include <hip/hip_deprecated.h>
    #else
    using hipDeviceProp_tR0000 = hipDeviceProp_t;
    #endif
    using Status = hipError_t; using CompilerStatus = hiprtcResult;
    using ComgrStatus = amd_comgr_status_t; using DevicePointer = hipDeviceptr_t;
    using StreamHandle = hipStream_t; using EventHandle = hipEvent_t;
    using ModuleHandle = hipModule_t; using FunctionHandle = hipFunction_t;
    using GraphHandle = hipGraph_t; using ExecutableHandle = hipGraphExec_t;
    using ProgramHandle = hiprtcProgram; using DeviceProperties = hipDeviceProp_t;
    using DeviceAttribute = hipDeviceAttribute_t; using PointerAttribute = hipPointer_attribute;
    using CaptureMode = hipStreamCaptureMode; using CaptureStatus = hipStreamCaptureStatus;
    using ExternalHandle = hipExternalMemory_t; using ExternalRange = hipExternalMemoryBufferDesc;
    using ExternalDescription = hipExternalMemoryHandleDesc;
";

/// rocBLAS also has a macro of its function's name, which only drops two obsolete arguments.
const AMD_MATH: &str = "
    #define __HIP_PLATFORM_AMD__
    #include <miopen/miopen.h>
    #include <rocblas/rocblas.h>
    #undef rocblas_gemm_strided_batched_ex
    using i64 = int64_t; using StreamHandle = hipStream_t;
    using MiopenHandle = miopenHandle_t; using MiopenStatus = miopenStatus_t;
    using TensorDescriptor = miopenTensorDescriptor_t; using MiopenType = miopenDataType_t;
    using ConvolutionDescriptor = miopenConvolutionDescriptor_t;
    using ConvolutionMode = miopenConvolutionMode_t; using Algorithm = miopenConvFwdAlgorithm_t;
    using Performance = miopenConvAlgoPerf_t;
    using RocblasHandle = rocblas_handle; using RocblasStatus = rocblas_status;
    using RocblasType = rocblas_datatype; using Operation = rocblas_operation;
    using GemmAlgorithm = rocblas_gemm_algo;
";

const NVIDIA: &str = "
    #include <cuda.h>
    #include <nvrtc.h>
    using Status = CUresult; using CompilerStatus = nvrtcResult;
    using ContextHandle = CUcontext; using DevicePointer = CUdeviceptr;
    using StreamHandle = CUstream; using EventHandle = CUevent;
    using ModuleHandle = CUmodule; using FunctionHandle = CUfunction;
    using GraphHandle = CUgraph; using ExecutableHandle = CUgraphExec;
    using ProgramHandle = nvrtcProgram;
    using DeviceAttribute = CUdevice_attribute; using PointerAttribute = CUpointer_attribute;
    using CaptureMode = CUstreamCaptureMode; using CaptureStatus = CUstreamCaptureStatus;
";

fn is_nvidia(name: &str) -> bool {
    ["cu", "CU", "nvrtc", "NVRTC"].iter().any(|prefix| name.starts_with(prefix))
}

fn is_in_hip_5(name: &str) -> bool {
    !is_nvidia(name) && !name.contains("R0600")
}

/// HIP 7 has the same names.
fn is_in_hip_6(name: &str) -> bool {
    !is_nvidia(name) && name != Hip5::DECLARED[0].symbols[0]
}

fn declarations() -> Vec<Declaration> {
    let hip = [Hip::DECLARED, Hip5::DECLARED, Hip6::DECLARED, HipImport::DECLARED, Comgr::DECLARED]
        .concat();
    [Runtime::DECLARED, Rtc::DECLARED, Cuda::DECLARED, &hip].concat()
}

/// `*mut *const c_char` becomes `c_char**`.
fn c_type(rust: &str) -> String {
    let base = rust.split_whitespace().next_back().unwrap();
    format!("{base}{}", "*".repeat(rust.matches('*').count()))
}

/// A program that compiles, and prints nothing, only if the `chosen` names are as declared.
fn assertions(
    functions: &[Declaration],
    constants: &[(u64, &[&str])],
    chosen: fn(&str) -> bool,
) -> String {
    let mut text = String::new();
    for Declaration { symbols, types } in functions {
        for symbol in symbols.iter().filter(|symbol| chosen(symbol)) {
            let spelt: Vec<_> = types.iter().map(|(rust, _)| c_type(rust)).collect();
            let signature = format!("{}({})", spelt[0], spelt[1..].join(", "));
            let mut condition =
                format!("std::is_same_v<Bare<decltype({symbol})>::Type, {signature}>");
            for (name, (_, size)) in spelt.iter().zip(*types) {
                write!(condition, " && sizeof({name}) == {size}").unwrap();
            }
            writeln!(text, "static_assert({condition}, \"{symbol}\");").unwrap();
            // A header that redirects a name, as to a `_v2`, means another symbol than this one.
            writeln!(text, "#if defined({symbol}) && !defined(NEWER)\n#error {symbol}\n#endif")
                .unwrap();
        }
    }
    // Some constants are pointers, which C++ cannot compare with a number at compile time.
    text += "int main() {\n";
    for (value, expressions) in constants {
        for name in expressions.iter().filter(|name| chosen(name)) {
            writeln!(text, "if ((size_t)({name}) != {value}) std::puts(\"{name}\");").unwrap();
        }
    }
    text + "}"
}

fn installed(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.cache").join(path);
    assert!(path.exists(), "{} is missing: see .ci/amd-driver", path.display());
    path
}

/// What g++ has against the program `text`, or else what that prints.
fn complaints(root: &str, vendor: &str, text: &str) -> Option<String> {
    let name = format!("pumice-headers-{}-{:?}", process::id(), thread::current().id());
    let program = env::temp_dir().join(name);
    let mut compiler = Command::new("g++")
        .args(["-xc++", "-std=c++17", "-w", "-", "-o"])
        .arg(&program)
        .arg("-I")
        .arg(installed(root).join("include"))
        .arg("-idirafter")
        .arg(installed("rocm/include"))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(compiler.stdin.take().unwrap(), "{COMMON}{vendor}{text}").unwrap();
    let output = compiler.wait_with_output().unwrap();
    if !output.status.success() {
        return Some(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let output = Command::new(&program).output().unwrap();
    fs::remove_file(program).unwrap();
    assert!(output.status.success());
    (!output.stdout.is_empty()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn hold_against(root: &str, vendor: &str, chosen: fn(&str) -> bool) {
    let text = assertions(&declarations(), CONSTANTS, chosen);
    if let Some(complaints) = complaints(root, vendor, &text) {
        panic!("{root} disagrees:\n{complaints}");
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn declarations_match_the_headers_of_hip_5_and_6() {
    hold_against("headers/hip5", AMD, is_in_hip_5);
    hold_against("headers/hip6", AMD, is_in_hip_6);
}

#[test]
#[ignore = "needs .ci/setup-cuda"]
fn declarations_match_the_headers_of_cuda_12_and_13() {
    hold_against("cuda/12", NVIDIA, is_nvidia);
    // A driver keeps the symbols of earlier releases, so a later header may redirect them.
    hold_against("cuda/13", &format!("#define NEWER{NVIDIA}"), is_nvidia);
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_wrong_declaration_is_noticed() {
    let check = |symbols, types, constants| {
        let text = assertions(&[Declaration { symbols, types }], constants, |_| true);
        complaints("headers/hip6", AMD, &text).is_none()
    };
    const INIT: &[(&str, usize)] = &[("Status", 4), ("c_uint", 4)];
    assert!(check(&["hipInit"], INIT, &[(3, &["HIP_LAUNCH_PARAM_END"])]));
    assert!(!check(&["hipInit"], INIT, &[(0, &["HIP_LAUNCH_PARAM_END"])]));
    assert!(!check(&["hipInit"], &[("Status", 4), ("c_int", 4)], &[]));
    assert!(!check(&["hipInit"], &[("Status", 8), ("c_uint", 4)], &[]));
    assert!(!check(Hip5::DECLARED[0].symbols, Hip5::DECLARED[0].types, &[]));
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn declarations_match_the_headers_of_miopen_and_rocblas() {
    let functions = [Miopen::DECLARED, Rocblas::DECLARED].concat();
    let text = assertions(&functions, math_api::CONSTANTS, |_| true);
    assert_eq!(complaints("headers/hip6", AMD_MATH, &text), None);
}

fn assert_exports(library: &str, functions: &[Declaration], chosen: fn(&str) -> bool) {
    let listing = Command::new("nm")
        .args(["--dynamic", "--defined-only", "--just-symbols", "--without-symbol-versions"])
        .arg(installed(library))
        .output()
        .unwrap();
    let listing = String::from_utf8_lossy(&listing.stdout);
    let missing: Vec<_> = (functions.iter().flat_map(|declaration| declaration.symbols))
        .filter(|symbol| chosen(symbol) && !listing.lines().any(|line| line == **symbol))
        .collect();
    assert!(missing.is_empty(), "{library} lacks {missing:?}");
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn hip_5_and_miopen_export_every_symbol() {
    let is_of_hip_5 = |symbol: &str| is_in_hip_5(symbol) && symbol.starts_with("hip");
    assert_exports("headers/hip5/lib/libamdhip64.so.5", &declarations(), is_of_hip_5);
    assert_exports("headers/hip6/lib/libMIOpen.so.1", Miopen::DECLARED, |_| true);
}

#[test]
#[ignore = "needs .ci/setup-amd-runtime"]
fn declarations_match_the_headers_of_hip7_and_its_libraries() {
    // A header that is missing there would be taken from HIP 6.
    let is_seventh = |vendor| format!("{vendor}static_assert(HIP_VERSION_MAJOR == 7);\n");
    for header in ["hip/hiprtc.h", "miopen/miopen.h", "rocblas/rocblas.h"] {
        installed(&format!("{HIP_7}/include/{header}"));
    }
    hold_against(HIP_7, &is_seventh(AMD), is_in_hip_6);
    let functions = [Miopen::DECLARED, Rocblas::DECLARED].concat();
    let text = assertions(&functions, math_api::CONSTANTS, |_| true);
    assert_eq!(complaints(HIP_7, &is_seventh(AMD_MATH), &text), None);
}

#[test]
#[ignore = "needs .ci/setup-amd-runtime"]
fn hip7_and_its_libraries_export_every_symbol() {
    // A program that is linked with `hip-link` calls the name of HIP 5's properties too.
    let runtime =
        [Runtime::DECLARED, Hip::DECLARED, Hip5::DECLARED, Hip6::DECLARED, HipImport::DECLARED]
            .concat();
    for (library, functions) in [
        ("libamdhip64.so.7", &runtime[..]),
        ("libhiprtc.so.7", Rtc::DECLARED),
        ("libamd_comgr.so.3", Comgr::DECLARED),
        ("libMIOpen.so.1", Miopen::DECLARED),
        ("librocblas.so.5", Rocblas::DECLARED),
    ] {
        let library = format!("{HIP_7}/lib/x86_64-linux-gnu/{library}");
        assert_exports(&library, functions, |symbol| !is_nvidia(symbol));
    }
}
