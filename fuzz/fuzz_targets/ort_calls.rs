//! Any sequence of calls to ONNX Runtime's C API ends in statuses, with no fault and no leak.
//!
//! Handles may be null, and types, shapes and names may be wrong. But each pointer has the memory
//! behind it that the call is told of.

#![no_main]
#![allow(unsafe_op_in_unsafe_fn, reason = "every line is a call to C")]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    mem::transmute,
    ptr::{self, null, null_mut},
    sync::LazyLock,
};

use ort_sys::*;
use pumice::{DType, Tensor};
use pumice_core::onnx::{Dim, Graph, Model, Node, write::write_model};

const NAMES: [&CStr; 8] = [c"x", c"at", c"y", c"z", c"w", c"", c"\xff", c"Cpu"];
const SIZES: [i64; 9] = [2, 1, 0, 3, 40, -1, 1 << 33, 1 << 62, i64::MAX];
/// Floats, `i64`, strings, bytes, booleans, and some that Pumice lacks.
const TYPES: [c_int; 9] = [1, 7, 8, 2, 9, 0, 14, 22, -1];
const SETTINGS: [(&CStr, &CStr); 9] = [
    (c"pumice.mem_limit", c"1500"),
    (c"pumice.fp16_enable", c"1"),
    (c"pumice.urgent", c"1"),
    (c"pumice.urgent", c"soon"),
    (c"pumice.\xff", c"1"),
    (c"session.use_env_allocators", c"1"),
    (c"session.disable_cpu_ep_fallback", c"1"),
    (c"memory.enable_memory_arena_shrinkage", c"cpu:0"),
    (c"", c""),
];

/// It has an open size, an index that may be wrong, a size that depends on data, and a weight that
/// a run may override.
static MODEL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let nodes = [
        Node::new("MatMul", &["x", "w"], &["y"]),
        Node::new("Gather", &["y", "at"], &["picked"]),
        Node::new("NonZero", &["picked"], &["z"]),
    ];
    let graph = Graph::new(nodes)
        .dynamic_input("x", DType::F32, [Dim::Named("rows"), Dim::Fixed(2)])
        .dynamic_input("at", DType::I64, [Dim::Unknown])
        .input("w", DType::F32, &[2, 2])
        .initializer("w", Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0]).unwrap());
    write_model(&Model::new(21, graph.output("y").output("z")))
});

static API: LazyLock<&OrtApi> = LazyLock::new(|| {
    // SAFETY: the version exists, and its table lasts.
    unsafe { &*(pumice_common::ort_api::OrtGetApiBase().GetApi)(ORT_API_VERSION) }
});

/// Calls an entry that returns a status, and tells whether it succeeded.
macro_rules! call {
    ($entry:ident($($argument:expr),*)) => {
        succeeds((API.$entry)($($argument),*))
    };
}

/// Likewise, and gives what it wrote to its last parameter, or else zero.
macro_rules! get {
    ($entry:ident($($argument:expr),*)) => {{
        let mut out = std::mem::zeroed();
        call!($entry($($argument,)* &mut out));
        out
    }};
}

unsafe fn succeeds(status: OrtStatusPtr) -> bool {
    if !status.0.is_null() {
        assert!(!CStr::from_ptr((API.GetErrorMessage)(status.0)).is_empty());
        (API.ReleaseStatus)(status.0);
    }
    status.0.is_null()
}

struct Program<'a> {
    choices: &'a [u8],
    environment: *mut OrtEnv,
    allocator: *mut OrtAllocator,
    memory: *mut OrtMemoryInfo,
    options: *mut OrtSessionOptions,
    run_options: *mut OrtRunOptions,
    session: *mut OrtSession,
    binding: *mut OrtIoBinding,
    values: [*mut OrtValue; 6],
    /// What tensors were made over. It outlasts them all.
    lent: Vec<Vec<u8>>,
}

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    // SAFETY: the calls keep the contract above.
    unsafe {
        let mut program = Program::start(choices);
        while !program.choices.is_empty() {
            program.step();
        }
        program.end();
    }
});

impl<'a> Program<'a> {
    unsafe fn start(choices: &'a [u8]) -> Self {
        let (arena, default) = (OrtAllocatorType::OrtArenaAllocator, OrtMemType::OrtMemTypeDefault);
        let mut program = Self {
            choices,
            environment: get!(CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL, c"".as_ptr())),
            allocator: get!(GetAllocatorWithDefaultOptions()),
            memory: get!(CreateCpuMemoryInfo(arena, default)),
            options: get!(CreateSessionOptions()),
            run_options: get!(CreateRunOptions()),
            session: null_mut(),
            binding: null_mut(),
            values: [null_mut(); 6],
            lent: Vec::new(),
        };
        assert!(call!(SetIntraOpNumThreads(program.options, 1)));
        program.open(MODEL.len());
        assert!(!program.binding.is_null());
        program.values[0] = program.over_own_memory(&[2, 2], 1, 16);
        program.values[1] = program.over_own_memory(&[1], 7, 8);
        program
    }

    unsafe fn end(self) {
        self.values.into_iter().for_each(|value| (API.ReleaseValue)(value));
        (API.ReleaseIoBinding)(self.binding);
        (API.ReleaseSession)(self.session);
        (API.ReleaseRunOptions)(self.run_options);
        (API.ReleaseSessionOptions)(self.options);
        (API.ReleaseMemoryInfo)(self.memory);
        (API.ReleaseEnv)(self.environment);
    }

    fn below(&mut self, bound: usize) -> usize {
        self.choices.split_off_first().map_or(0, |&choice| usize::from(choice) % bound)
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    fn value(&mut self) -> *mut OrtValue {
        self.pick(&{ self.values })
    }

    fn name(&mut self) -> *const c_char {
        self.pick(&NAMES).as_ptr()
    }

    fn sizes(&mut self, among: &[i64], most: usize) -> Vec<i64> {
        (0..self.below(most + 1)).map(|_| self.pick(among)).collect()
    }

    unsafe fn keep(&mut self, value: *mut OrtValue) {
        let at = self.below(self.values.len());
        (API.ReleaseValue)(std::mem::replace(&mut self.values[at], value));
    }

    unsafe fn open(&mut self, length: usize) {
        (API.ReleaseIoBinding)(self.binding);
        (API.ReleaseSession)(self.session);
        let file = MODEL.as_ptr().cast();
        self.session = get!(CreateSessionFromArray(self.environment, file, length, self.options));
        self.binding = get!(CreateIoBinding(self.session));
    }

    unsafe fn over_own_memory(&mut self, shape: &[i64], code: c_int, size: usize) -> *mut OrtValue {
        // C may pass any number for an enum, which Rust's type for it cannot hold.
        type Make = unsafe extern "system" fn(
            *const OrtMemoryInfo,
            *mut c_void,
            usize,
            *const i64,
            usize,
            c_int,
            *mut *mut OrtValue,
        ) -> OrtStatusPtr;
        let make: Make = transmute(API.CreateTensorWithDataAsOrtValue);
        let (mut bytes, mut value) = (vec![0; size], null_mut());
        bytes.iter_mut().take(1).for_each(|first| *first = self.below(3) as u8);
        let start = bytes.as_mut_ptr().cast();
        succeeds(make(self.memory, start, size, shape.as_ptr(), shape.len(), code, &mut value));
        self.lent.push(bytes);
        value
    }

    unsafe fn step(&mut self) {
        match self.below(12) {
            0..=2 => self.make_value(),
            3 | 4 => self.run(),
            5 | 6 => self.bind(),
            7 => self.read_value(),
            8 => self.use_strings(),
            9 => self.ask_session(),
            10 => self.configure(),
            _ => {
                let (source, target) = (self.value().cast_const(), self.value().cast_const());
                call!(CopyTensors(self.environment, &source, &mut { target }, null_mut(), 1));
            }
        }
    }

    unsafe fn make_value(&mut self) {
        use ONNXTensorElementDataType::*;
        let value = match self.below(4) {
            0 => {
                let (shape, code) = (self.sizes(&SIZES, 14), self.pick(&TYPES));
                let size = self.pick(&[16, 8, 0, 15, 4096]);
                self.over_own_memory(&shape, code, size)
            }
            1 => {
                let shape = self.sizes(&SIZES[..6], 2);
                let element = self.pick(&[
                    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
                    ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING,
                    ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64,
                ]);
                get!(CreateTensorAsOrtValue(self.allocator, shape.as_ptr(), shape.len(), element))
            }
            2 => {
                let members: Vec<_> =
                    (0..self.below(3)).map(|_| self.value().cast_const()).collect();
                let kinds = [
                    ONNXType::ONNX_TYPE_SEQUENCE,
                    ONNXType::ONNX_TYPE_MAP,
                    ONNXType::ONNX_TYPE_TENSOR,
                ];
                get!(CreateValue(members.as_ptr(), members.len(), self.pick(&kinds)))
            }
            _ => get!(GetValue(self.value(), self.below(4) as c_int - 1, self.allocator)),
        };
        self.keep(value);
    }

    unsafe fn run(&mut self) {
        // Mostly the names and values that fit.
        let inputs = (0..self.pick(&[2, 2, 3, 1, 0])).map(|at| match self.below(4) {
            3 => (self.name(), self.value().cast_const()),
            _ => ([c"x", c"at", c"w"][at].as_ptr(), self.values[at % 2].cast_const()),
        });
        let (input_names, inputs): (Vec<_>, Vec<_>) = inputs.unzip();
        let outputs = (0..self.pick(&[2, 1, 0, 3])).map(|at| match self.below(4) {
            3 => (self.name(), self.value()),
            _ => (NAMES[2 + at].as_ptr(), null_mut()),
        });
        let (output_names, given): (Vec<_>, Vec<_>) = outputs.unzip();
        let (options, mut outputs) = (self.pick(&[null(), self.run_options]), given.clone());
        call!(Run(
            self.session,
            options,
            input_names.as_ptr(),
            inputs.as_ptr(),
            inputs.len(),
            output_names.as_ptr(),
            outputs.len(),
            outputs.as_mut_ptr()
        ));
        for (output, given) in outputs.into_iter().zip(given) {
            if given.is_null() { self.keep(output) } else { assert_eq!(output, given) }
        }
    }

    unsafe fn bind(&mut self) {
        let Self { binding, allocator, .. } = *self;
        match self.below(8) {
            0 | 1 => _ = call!(BindInput(binding, self.name(), self.value())),
            2 => _ = call!(BindOutput(binding, self.name(), self.value())),
            3 => _ = call!(BindOutputToDevice(binding, self.name(), self.memory)),
            4 => self.pick(&[API.ClearBoundInputs, API.ClearBoundOutputs])(binding),
            5 | 6 => _ = call!(RunWithBinding(self.session, self.run_options, binding)),
            _ => {
                let mut list = null_mut();
                let count = get!(GetBoundOutputValues(binding, allocator, &mut list));
                (0..count).for_each(|at| self.keep(*list.add(at)));
                call!(AllocatorFree(allocator, list.cast()));
            }
        }
    }

    unsafe fn read_value(&mut self) {
        let value = self.value();
        let info = get!(GetTensorTypeAndShape(value));
        let mut sizes = vec![0; self.below(4)];
        call!(GetDimensions(info, sizes.as_mut_ptr(), sizes.len()));
        get!(GetTensorShapeElementCount(info));
        (API.ReleaseTensorTypeAndShapeInfo)(info);
        (API.ReleaseTypeInfo)(get!(GetTypeInfo(value)));
        get!(GetValueCount(value));

        // The sanitizer checks what is lent.
        let (data, size) = (get!(GetTensorMutableData(value)), get!(GetTensorSizeInBytes(value)));
        if !data.is_null() {
            ptr::write_bytes(data.cast::<u8>(), 0, size);
        }
        let place = self.sizes(&SIZES, 3);
        let element = get!(TensorAt(value, place.as_ptr(), place.len()));
        assert!(element.is_null() || element.addr() - data.addr() < size);
    }

    unsafe fn use_strings(&mut self) {
        let (value, index, room) = (self.value(), self.below(5), self.below(20));
        let (mut text, mut starts) = (vec![0_u8; room], vec![0; index]);
        let (text, starts) = (text.as_mut_ptr().cast(), starts.as_mut_ptr());
        match self.below(5) {
            0 => {
                let strings: Vec<_> = (0..index).map(|_| self.name()).collect();
                call!(FillStringTensor(value, strings.as_ptr(), index));
            }
            1 => _ = call!(FillStringTensorElement(value, self.name(), index)),
            2 => {
                let buffer = get!(GetResizedStringTensorElementBuffer(value, index, room));
                if !buffer.is_null() {
                    ptr::write_bytes(buffer, 0xff, room);
                }
            }
            3 => _ = call!(GetStringTensorElement(value, room, index, text)),
            _ => _ = call!(GetStringTensorContent(value, text, room, starts, index)),
        }
    }

    unsafe fn ask_session(&mut self) {
        let (session, allocator, index) = (self.session, self.allocator, self.below(4));
        let metadata = get!(SessionGetModelMetadata(session));
        let texts = [
            get!(SessionGetInputName(session, index, allocator)),
            get!(SessionGetOutputName(session, index, allocator)),
            get!(SessionGetOverridableInitializerName(session, index, allocator)),
            get!(ModelMetadataLookupCustomMetadataMap(metadata, allocator, self.name())),
        ];
        texts.into_iter().for_each(|text| _ = call!(AllocatorFree(allocator, text.cast())));
        (API.ReleaseModelMetadata)(metadata);

        let info = get!(SessionGetInputTypeInfo(session, index));
        let mut names = vec![null(); self.below(4)];
        call!(GetSymbolicDimensions(
            get!(CastTypeInfoToTensorInfo(info)),
            names.as_mut_ptr(),
            names.len()
        ));
        (API.ReleaseTypeInfo)(info);
    }

    unsafe fn configure(&mut self) {
        let (key, value) = self.pick(&SETTINGS);
        let (key, value) = (key.as_ptr(), value.as_ptr());
        match self.below(6) {
            0 => _ = call!(AddSessionConfigEntry(self.options, key, value)),
            1 => _ = call!(AddRunConfigEntry(self.run_options, key, value)),
            2 => {
                _ = call!(AddFreeDimensionOverrideByName(
                    self.options,
                    c"rows".as_ptr(),
                    self.pick(&SIZES)
                ))
            }
            3 => _ = call!(RunOptionsSetTerminate(self.run_options)),
            4 => _ = call!(RunOptionsUnsetTerminate(self.run_options)),
            _ => {
                let length = MODEL.len() - self.below(2);
                self.open(length);
            }
        }
    }
}
