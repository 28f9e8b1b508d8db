//! MIOpen and rocBLAS give the CPU's answers, and Pumice's own kernels serve when they cannot.

use pumice::{
    Budget, DType, DeviceChoice, Layout, Model, Options, Result, Scalar, Session, Shape, Tensor,
    gpu::{Gpu, ModelSettings, VendorLibraries, VendorOptions, driver::Stream},
};
use pumice_core::{
    device::{Device, Layouts, Preparation, Step},
    facts::Fact,
    onnx::{Graph, Node},
    primitive::Primitive,
    tensor::Bytes,
};

use crate::{calls, faults::fail_each_call, fixture::*, models::*, rocm};

const CONVOLVE: &str = "miopenConvolutionForward";
const SEARCH: &str = "miopenFindConvolutionForwardAlgorithm";
const MULTIPLY: &str = "rocblas_gemm_strided_batched_ex";
const PREFER: (&str, &str) = ("vendor_libraries", "prefer");

/// Whole numbers from -2 to 2, so that every sum is exact in every type.
fn numbers(dtype: DType, shape: &[usize]) -> Tensor {
    let (count, size) = (shape.iter().product::<usize>(), dtype.size());
    let bits = |i: usize| dtype.encode(Scalar::Float(((i * i / 3 + i + count) % 5) as f64 - 2.0));
    let bytes = (0..count).flat_map(|i| bits(i).to_le_bytes().into_iter().take(size));
    Tensor::from_bytes(dtype, shape, Bytes::new(bytes.collect::<Vec<_>>())).unwrap()
}

/// A model, its inputs, and what the portable kernels make of them.
struct Case {
    model: Model,
    inputs: Vec<(&'static str, Tensor)>,
    expected: Vec<f32>,
}

impl Case {
    /// Operands whose names start with `x` are inputs, and the others are weights.
    fn new(dtype: DType, nodes: Vec<Node>, operands: &[(&'static str, &[usize])]) -> Self {
        let (mut graph, mut inputs) = (Graph::new(nodes).output("y"), Vec::new());
        for &(name, shape) in operands {
            if name.starts_with('x') {
                graph = graph.input(name, dtype, shape);
                inputs.push((name, numbers(dtype, shape)));
            } else {
                graph = graph.initializer(name, numbers(dtype, shape));
            }
        }
        let mut case = Self { model: load(graph), inputs, expected: Vec::new() };
        let portable = case.session(&Options::new().device(DeviceChoice::Portable)).unwrap();
        case.expected = case.run(&portable).unwrap();
        case
    }

    /// A convolution with a bias and an activation, and then a product.
    fn network() -> Self {
        let nodes = vec![
            Node::new("Conv", &["x", "filters", "bias"], &["sums"]).with("pads", [1; 4]),
            Node::new("Relu", &["sums"], &["features"]),
            Node::new("MatMul", &["features", "matrix"], &["y"]),
        ];
        let operands: [(_, &[_]); 4] =
            [("x", &[1, 4, 5, 6]), ("filters", &[3, 4, 3, 3]), ("bias", &[3]), ("matrix", &[6, 2])];
        Self::new(DType::F32, nodes, &operands)
    }

    fn session(&self, options: &Options) -> Result<Session> {
        Session::new(self.model.clone(), options)
    }

    fn run(&self, session: &Session) -> Result<Vec<f32>> {
        Ok(session.run(self.inputs.iter().map(|(name, tensor)| (name, tensor)))?["y"].to_vec())
    }

    fn check(&self, session: &Session) -> Result<()> {
        self.run(session).map(|found| assert_eq!(found, self.expected))
    }
}

#[track_caller]
fn assert_one_note(session: &Session, words: &[&str]) {
    let notes = session.runtime().notes();
    assert!(matches!(&notes[..], [it] if words.iter().all(|word| it.contains(word))), "{notes:?}");
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn each_form_of_convolution_and_product_agrees_with_the_cpu() {
    on_stand_in(&[("STAND_IN_OPTIMIZE", "0")], |_| {
        let conv = || Node::new("Conv", &["x", "w"], &["y"]);
        let product = |left, right| Node::new("MatMul", &[left, right], &["y"]);
        let turned =
            |axes: &[i64]| Node::new("Transpose", &["x"], &["t"]).with("perm", axes.to_vec());
        let (f32, f16, bf16) = (DType::F32, DType::F16, DType::BF16);
        let two = |dtype, nodes, x: &[usize], second, w: &[usize]| {
            Case::new(dtype, nodes, &[("x", x), (second, w)])
        };
        let spaced = conv().with("strides", [2, 1]).with("dilations", [1, 2]).with("group", 2);
        let uneven = |pads: [i64; 4]| conv().with("pads", pads).with("strides", [2, 2]);
        let given = Node::new("Conv", &["x", "x2"], &["y"]);
        let cases = [
            (Case::network(), [1, 1]),
            (two(f16, vec![spaced], &[2, 4, 7, 8], "w", &[6, 2, 3, 2]), [1, 0]),
            (two(bf16, vec![conv().with("pads", [1, 1])], &[2, 3, 9], "w", &[2, 3, 3]), [1, 0]),
            (two(f32, vec![conv()], &[1, 2, 3, 4, 5], "w", &[2, 2, 2, 2, 3]), [1, 0]),
            (two(f32, vec![conv().with("group", 4)], &[1, 4, 5, 5], "w", &[4, 1, 3, 3]), [1, 0]),
            (two(f32, vec![given], &[1, 2, 4, 4], "x2", &[3, 2, 1, 2]), [1, 0]),
            (two(f32, vec![uneven([1, 1, 0, 0])], &[1, 1, 6, 6], "w", &[2, 1, 3, 3]), [1, 0]),
            (two(f32, vec![uneven([0, 0, 1, 1])], &[1, 1, 6, 6], "w", &[2, 1, 3, 3]), [0, 0]),
            (two(f16, vec![product("x", "w")], &[2, 3, 5], "w", &[5, 7]), [0, 1]),
            (two(bf16, vec![product("x", "x2")], &[3, 5], "x2", &[2, 5, 1]), [0, 1]),
            (two(f32, vec![product("x", "x2")], &[2, 1, 3, 5], "x2", &[3, 5, 2]), [0, 1]),
            (
                two(f32, vec![turned(&[0, 2, 1]), product("t", "x2")], &[2, 5, 3], "x2", &[5, 4]),
                [0, 1],
            ),
            (
                two(
                    f32,
                    vec![turned(&[0, 2, 1]), product("x2", "t")],
                    &[2, 3, 5],
                    "x2",
                    &[2, 4, 5],
                ),
                [0, 1],
            ),
            (
                two(f32, vec![turned(&[2, 0, 1]), product("t", "w")], &[3, 5, 2], "w", &[5, 4]),
                [0, 1],
            ),
            (two(DType::F64, vec![product("x", "w")], &[3, 5], "w", &[5, 7]), [0, 0]),
        ];
        let runtime = pumice::Runtime::new(&rocm(&[PREFER]))?;
        for (index, (case, expected)) in cases.into_iter().enumerate() {
            let session = runtime.prepare(case.model.clone())?;
            assert_eq!(calls([CONVOLVE, MULTIPLY], || case.check(&session)), expected, "{index}");
        }
        assert_eq!(runtime.notes(), [""; 0]);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn the_options_choose_the_libraries_the_search_and_its_workspace() {
    on_stand_in(&[("STAND_IN_MIOPEN_WORKSPACE", "40000000")], |_| {
        let (exhaustive, modest) =
            (("miopen_conv_exhaustive_search", "1"), ("miopen_conv_use_max_workspace", "0"));
        let settings: [(&[_], _); 5] = [
            (&[], [0, 0, 0, 0, 0]),
            (&[("vendor_libraries", "off"), exhaustive], [0, 0, 0, 0, 0]),
            (&[PREFER], [2, 2, 1, 0, 40_000_000]),
            (&[PREFER, modest], [2, 2, 1, 0, 32 << 20]),
            (&[PREFER, exhaustive], [2, 2, 1, 1, 40_000_000]),
        ];
        let names =
            [CONVOLVE, MULTIPLY, SEARCH, "miopen_exhaustive_searches", "miopen_search_bytes"];
        let case = Case::network();
        for (settings, expected) in settings {
            let session = case.session(&rocm(settings))?;
            let twice = || case.check(&session).and_then(|()| case.check(&session));
            assert_eq!(calls(names, twice), expected, "{settings:?}");
            assert!(session.runtime().budget().peak() > expected[4] as usize);
        }
        let session = case.session(&rocm(&[PREFER, ("mem_limit", "8MiB")]))?;
        assert_eq!(calls([CONVOLVE], || case.check(&session)), [0]);
        assert!(session.runtime().notes()[0].contains("does not fit the memory limit"));
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn miopen_is_not_captured_by_a_hip_that_would_replay_it_wrongly() {
    on_stand_in(&[("STAND_IN_RELEASE", "7.0")], |_| {
        let case = Case::network();
        let session = case.session(&rocm(&[PREFER, ("enable_hip_graph", "1")]))?;
        let four_runs = || (0..4).try_for_each(|_| case.check(&session));
        assert_eq!(calls([CONVOLVE, MULTIPLY, "hipGraphLaunch"], four_runs), [4, 4, 0]);
        assert_eq!(session.runtime().notes(), [""; 0]);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn miopen_gets_no_pointer_to_a_workspace_of_no_bytes() {
    on_stand_in(&[("STAND_IN_MIOPEN_WORKSPACE", "0")], |_| {
        let case = Case::network();
        let session = case.session(&rocm(&[PREFER]))?;
        assert_eq!(calls([CONVOLVE], || case.check(&session)), [1]);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn exit_stops_other_threads_before_the_libraries_are_taken_apart() {
    isolated(&installed("stand-in"), &[], || {
        let case = Case::network();
        let session = case.session(&rocm(&[PREFER])).unwrap();
        case.check(&session).unwrap();
        std::thread::spawn(move || while case.run(&session).is_ok() {});
        std::process::exit(0);
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn library_calls_are_captured_but_never_their_first() {
    on_stand_in(&[("STAND_IN_RELEASE", "7.2")], |device| {
        let (case, stream) = (Case::network(), Stream::new(device)?);
        let session = case.session(&rocm(&[PREFER, ("enable_hip_graph", "1")]))?;
        let four_runs = || (0..4).try_for_each(|_| case.check(&session));
        assert_eq!(calls([CONVOLVE, MULTIPLY, "hipGraphLaunch"], four_runs), [2, 2, 3]);

        let raw = &stream.raw().to_string();
        let session = case.session(&rocm(&[PREFER, ("user_compute_stream", raw)]))?;
        let input = upload(session.runtime(), &case.inputs[0].1.to_vec::<f32>())?;
        let mut output = session.runtime().allocate(4 * case.expected.len())?;
        let inputs = &[input.tensor(DType::F32, case.inputs[0].1.shape())?];
        let mut context = session.context();
        let bindings = pumice::Bindings { inputs, outputs: &[Some(output.target())] };
        let graph = stream.capture(|| context.run_bound(bindings, Default::default()))?;
        // SAFETY: the context and the buffers outlive the download, which waits.
        unsafe { stream.replay(&graph) }?;
        assert_eq!(download(&output)?, case.expected);
        assert!(session.runtime().notes()[0].contains("its first call cannot be captured"));
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn absent_libraries_are_noted() {
    isolated(&installed("stand-in/bare"), &[], || {
        let case = Case::network();
        let session = case.session(&rocm(&[PREFER])).unwrap();
        case.check(&session).unwrap();
        let notes = session.runtime().notes();
        assert!(notes[0].contains("in place of MIOpen: libMIOpen.so.1 was not found"), "{notes:?}");
        assert!(notes[1].contains("in place of rocBLAS: librocblas.so.5 or"), "{notes:?}");
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn no_library_is_called_where_rocblas_has_no_kernels_and_would_abort() {
    let elsewhere = ("ROCBLAS_TENSILE_LIBPATH", env!("CARGO_MANIFEST_DIR"));
    for (setting, target) in [(("STAND_IN_TARGET", "gfx90c"), "gfx90c"), (elsewhere, "gfx1103")] {
        on_stand_in(&[setting], |_| {
            let case = Case::network();
            let session = case.session(&rocm(&[PREFER]))?;
            case.check(&session)?;
            assert_eq!([CONVOLVE, MULTIPLY].map(count), [0, 0]);
            let notes = session.runtime().notes();
            assert_eq!(notes.len(), 2, "{notes:?}");
            for (note, library) in notes.iter().zip(["MIOpen", "rocBLAS"]) {
                let words = format!("in place of {library}: rocBLAS has no kernels for {target}");
                assert!(note.contains(&words), "{note}");
            }
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_library_that_fails_its_probe_is_left_alone() {
    let troubles = [
        ("miopenConvolutionForward:1:5", ["MIOpen", "InternalError (5)"], [0, 1]),
        ("rocblas_gemm_strided_batched_ex:1:skip", ["rocBLAS", "a wrong sum"], [1, 0]),
    ];
    for (fault, words, expected) in troubles {
        on_stand_in(&[("STAND_IN_FAULT", fault)], |_| {
            let case = Case::network();
            let session = case.session(&rocm(&[PREFER]))?;
            assert_eq!(calls([CONVOLVE, MULTIPLY], || case.check(&session)), expected);
            assert_one_note(&session, &words);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn models_that_are_prepared_at_once_keep_their_own_settings_and_kernels() {
    on_stand_in(&[], |_| {
        let gpu = Gpu::open(Default::default(), Default::default(), Budget::new(None))?;
        let matrix = &Fact::shaped(DType::F32, &Shape::new(&[4, 4])?);
        let product = Step {
            primitive: &Primitive::MatMul,
            epilogue: None,
            inputs: &[matrix, matrix],
            outputs: &[matrix],
            half: None,
            lean: false,
            store: None,
            interrupt: &Default::default(),
        };
        let vendor = VendorOptions { libraries: VendorLibraries::Prefer, ..Default::default() };
        let mut preferring = gpu.begin_with(ModelSettings { vendor, ..Default::default() }, None);
        let (mut plain, mut abandoned) = (gpu.begin(None), gpu.begin(None));

        let kernels = [preferring.prepare(&product)?, plain.prepare(&product)?];
        abandoned.prepare(&Step { primitive: &Primitive::Iota, ..product })?;
        drop(abandoned);
        assert_eq!(calls(["hipModuleGetFunction"], || plain.finish()), [1]);
        preferring.compile()?;

        let layout = Layout::dense(DType::F32, Shape::new(&[4, 4])?);
        let (operands, outputs) = (&[layout.clone(), layout.clone()], &[layout]);
        let layouts = Layouts { operands, arguments: &[], outputs, lean: false };
        let names = kernels.map(|kernel| kernel.unwrap().plan(&layouts).unwrap().name().to_owned());
        assert!(names[0] == "rocBLAS" && names[1].starts_with("product "), "{names:?}");
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_call_that_fails_in_a_run_is_replaced_and_not_tried_again() {
    on_stand_in(&[], |_| {
        let case = Case::network();
        let session = case.session(&rocm(&[PREFER]))?;
        inject(&format!("{MULTIPLY}:2:5"));
        let three_runs = || (0..3).try_for_each(|_| case.check(&session));
        assert_eq!(calls([CONVOLVE, MULTIPLY], three_runs), [3, 2]);
        assert_one_note(&session, &[MULTIPLY, "rocblas_status_memory_error"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs .ci/setup-rocm"]
fn a_failure_of_each_call_in_turn_never_gives_a_wrong_answer() {
    isolated(&installed("stand-in"), &[("STAND_IN_RELEASE", "7.2")], || {
        let (case, options) = (Case::network(), rocm(&[PREFER, ("enable_hip_graph", "1")]));
        let load_and_run = || {
            let session = case.session(&options)?;
            (0..2).try_for_each(|_| case.check(&session))
        };
        assert!(fail_each_call(999, load_and_run) > 20);
    });
}
