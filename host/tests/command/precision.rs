//! The precision options, `pumice calibrate` and `pumice compare`.

use pumice::{DType, Tensor, files};
use pumice_core::onnx::{Graph, Node};

use crate::support::{Desk, has};

const INT8: &str = "--option int8_enable=1 --option migraphx_int8_calibration_table_name";

fn numbers(seed: u64, sizes: &[usize], largest: f32) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let numbers: Vec<f32> =
        (0..sizes.iter().product()).map(|_| largest * (2.0 * random.f32() - 1.0)).collect();
    Tensor::new(sizes, &numbers).unwrap()
}

/// A residual block and a classifier in `model.onnx`, with samples in `data` and another in `x.npy`.
fn network(first_weights: f32) -> Desk {
    let conv = |inputs, output| Node::new("Conv", inputs, &[output]).with("pads", [1, 1, 1, 1]);
    let nodes = [
        conv(&["x", "w1"], "first"),
        Node::new("Relu", &["first"], &["a"]),
        conv(&["a", "w2"], "second"),
        Node::new("Add", &["second", "a"], &["b"]),
        Node::new("Flatten", &["b"], &["flat"]),
        Node::new("Gemm", &["flat", "w3"], &["y"]).with("transB", 1),
    ];
    let graph = Graph::new(nodes)
        .input("x", DType::F32, &[1, 3, 4, 4])
        .initializer("w1", numbers(1, &[32, 3, 3, 3], first_weights))
        .initializer("w2", numbers(2, &[32, 32, 3, 3], 0.05))
        .initializer("w3", numbers(3, &[32, 512], 0.05))
        .output("y");
    let desk = Desk::new();
    desk.write_model("model.onnx", graph);
    for seed in 10..26 {
        let sample = files::encode_npz([("x", &numbers(seed, &[1, 3, 4, 4], 1.0))]).unwrap();
        desk.write(&format!("data/{seed}.npz"), sample);
    }
    desk.write_array("x.npy", &numbers(4, &[1, 3, 4, 4], 1.0));
    desk
}

fn output_error(desk: &Desk, flags: &str) -> f64 {
    let run = |flags: &str| {
        desk.succeeds(&format!("run model.onnx -i x.npy -o y.npz {flags}"));
        let (_, y) = desk.read_arrays("y.npz").remove(0);
        assert_eq!(y.dtype(), DType::F32);
        y.to_vec::<f64>()
    };
    let (found, expected) = (run(flags), run("--device portable --option optimize=0"));
    let error: f64 = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    (error / expected.iter().map(|x| x * x).sum::<f64>()).sqrt()
}

fn kernels(desk: &Desk, flags: &str) -> String {
    desk.json(&format!("run model.onnx --device cpu --profile {flags}"))["profile"].to_string()
}

#[test]
fn weights_take_a_half_and_a_quarter_of_the_memory_also_when_compiled() {
    let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])])
        .input("x", DType::F32, &[1, 512])
        .initializer("w", numbers(1, &[512, 512], 0.05))
        .output("y");
    let desk = Desk::new();
    desk.write_model("model.onnx", graph);
    desk.write("table", "x 1.0\n");
    let weights = |words: String| {
        desk.json(&format!("inspect {words} --device cpu"))["weights_bytes"].as_f64().unwrap()
    };
    let whole = weights("model.onnx".into());
    let int8 = format!("{INT8}=table");
    for (flags, share) in
        [("--option fp16_enable=1", 0.5), ("--option fp8_enable=1", 0.25), (&int8, 0.25)]
    {
        desk.succeeds(&format!("compile model.onnx -o narrow.pumice --arch cpu {flags}"));
        for words in [format!("model.onnx {flags}"), "narrow.pumice".into()] {
            let found = weights(words) / whole;
            assert!((share..share + 0.03).contains(&found), "{flags}: {found}");
        }
    }
}

#[test]
fn each_float_format_errs_by_about_its_own_rounding() {
    let desk = network(0.3);
    let formats = [
        ("fp16_enable=1", 5e-5..2e-3),
        ("bf16_enable=1", 5e-4..2e-2),
        ("fp8_enable=1", 1e-2..8e-2),
        ("fp8_enable=1 --option fp16_enable=1", 1e-2..8e-2),
        ("fp8_enable=1 --option keep_f32=Conv,y", 0.0..1e-5),
    ];
    for (option, expected) in formats {
        for device in ["cpu", "portable"] {
            let error = output_error(&desk, &format!("--device {device} --option {option}"));
            assert!(expected.contains(&error), "{option} on {device}: {error}");
        }
    }
    let printed = desk.succeeds("run model.onnx --device cpu --option fp16_enable=1");
    has(&printed.out, &["precision: f16 as a storage format"]);
}

#[test]
fn a_mask_beyond_f16_still_masks() {
    let nodes = [
        Node::new("Mul", &["hidden", "lowest"], &["mask"]),
        Node::new("MatMul", &["x", "w"], &["scores"]),
        Node::new("Add", &["scores", "mask"], &["masked"]),
        Node::new("Softmax", &["masked"], &["weights"]),
        Node::new("MatMul", &["weights", "w"], &["y"]),
    ];
    let graph = Graph::new([Node::new("Relu", &["x"], &["hidden"])].into_iter().chain(nodes))
        .input("x", DType::F32, &[16, 16])
        .initializer("w", numbers(1, &[16, 16], 1.0))
        .initializer("lowest", Tensor::scalar(DType::F32, f32::MIN))
        .output("y");
    let desk = Desk::new();
    desk.write_model("model.onnx", graph);
    desk.write_array("x.npy", &numbers(2, &[16, 16], 1.0));
    assert!(output_error(&desk, "--device portable --option fp16_enable=1") < 5e-3);
}

#[test]
fn a_calibrated_model_runs_in_integers_from_each_format() {
    let desk = network(0.3);
    for (table, method) in
        [("t.txt", "min-max"), ("t.json", "percentile"), ("t.flatbuffers", "entropy")]
    {
        let line = format!("calibrate model.onnx --data data -o {table} --method {method}");
        has(&desk.succeeds(&line).err, &["samples for ranges: 16 of 16"]);
        for more in ["--device cpu", "--device portable --option fp16_enable=1"] {
            let error = output_error(&desk, &format!("{more} {INT8}={table}"));
            assert!((1e-3..5e-2).contains(&error), "{method}, {more}: {error}");
        }
    }
    // With AVX2 the first convolution, of few signed inputs, is quicker in floats.
    let kernels = kernels(&desk, &format!("{INT8}=t.txt --option cpu_isa=avx2"));
    has(&kernels, &["conv-direct", "conv-int8", "matmul-int8"]);
}

#[test]
fn a_compiled_model_keeps_its_precision_without_the_table() {
    let desk = network(0.3);
    desk.succeeds("calibrate model.onnx --data data -o table");
    desk.succeeds(&format!("run model.onnx --device cpu -i x.npy -o before.npz {INT8}=table"));
    desk.succeeds(&format!("compile model.onnx -o model.pumice {INT8}=table"));
    std::fs::remove_file(desk.path("table")).unwrap();
    desk.succeeds("run model.pumice --device cpu -i x.npy -o after.npz");
    assert_eq!(desk.read("before.npz"), desk.read("after.npz"));
}

#[test]
fn a_table_that_does_not_fit_names_the_tensor() {
    let desk = network(0.3);
    desk.refuses("run model.onnx --option int8_enable=1", &["\"x\"", "pumice calibrate"]);
    desk.refuses(&format!("run model.onnx {INT8}=absent"), &["absent"]);
    for (table, cause) in [("other 1", "another model"), ("x 0", "range 0"), ("x nan", "NaN")] {
        desk.write("table", table);
        desk.refuses(&format!("run model.onnx {INT8}=table"), &["\"x\"", cause]);
    }
    desk.refuses("run model.onnx --option fp16_enable=1 --option bf16_enable=1", &["excludes"]);
    desk.refuses("run model.onnx --option fp16_enable=1 --option keep_f32=third", &["\"third\""]);
}

#[test]
fn a_qdq_model_reaches_the_integer_kernels() {
    let bytes = |sizes: &[usize]| {
        let numbers = numbers(1, sizes, 127.0).to_vec::<i8>();
        Tensor::new(sizes, &numbers).unwrap()
    };
    let nodes = [
        Node::new("QuantizeLinear", &["x", "scale", "zero"], &["q"]),
        Node::new("DequantizeLinear", &["q", "scale", "zero"], &["real"]),
        Node::new("DequantizeLinear", &["w", "scales"], &["filters"]).with("axis", 0),
        Node::new("Conv", &["real", "filters"], &["a"]).with("pads", [1, 0, 2, 1]),
        // The input of this one is not quantised, so it multiplies floats.
        Node::new("DequantizeLinear", &["v", "scale"], &["matrix"]),
        Node::new("MatMul", &["a", "matrix"], &["y"]),
    ];
    let graph = Graph::new(nodes)
        .input("x", DType::F32, &[1, 3, 4, 4])
        .initializer("scale", Tensor::scalar(DType::F32, 0.01))
        .initializer("zero", Tensor::scalar(DType::I8, -20))
        .initializer("w", bytes(&[5, 3, 3, 3]))
        .initializer("scales", numbers(2, &[5], 0.1))
        .initializer("v", bytes(&[3, 7]))
        .output("y");
    let desk = Desk::new();
    desk.write_model("model.onnx", graph);
    desk.write_array("x.npy", &numbers(3, &[1, 3, 4, 4], 1.0));
    assert!(output_error(&desk, "--device cpu") < 1e-5);
    has(&kernels(&desk, ""), &["conv-int8", "matmul-quantized"]);
}

#[test]
fn comparing_names_the_layer_that_overflows_and_the_remedy() {
    let desk = network(30_000.0);
    let compare = "compare model.onnx -i x.npy --device portable";
    has(&desk.succeeds(compare).out, &["no layer differs"]);
    let printed = desk.succeeds(&format!("{compare} --option fp16_enable=1"));
    has(&printed.out, &["the first layer that overflows is Conv \"first\"", "keep_f32=first"]);
    let kept = "--option fp16_enable=1 --option keep_f32=first,second,y";
    assert!(desk.json(&format!("{compare} {kept}"))["first_divergence"].is_null());
}

#[test]
fn a_limit_on_the_error_keeps_just_the_layers_that_need_floats() {
    // The last layer reads a small difference of large values, which bytes cannot hold.
    let nodes = [
        Node::new("MatMul", &["x", "w1"], &["first"]),
        Node::new("MatMul", &["first", "w2"], &["second"]),
        Node::new("MatMul", &["x", "w3"], &["common"]),
        Node::new("Mul", &["common", "large"], &["noise"]),
        Node::new("Add", &["second", "noise"], &["noisy"]),
        Node::new("Concat", &["noisy", "noise"], &["both"]).with("axis", 1),
        Node::new("MatMul", &["both", "difference"], &["y"]),
    ];
    let entry = |at: usize| [1.0_f32, -1.0][at / 1024] * f32::from((at % 1024).is_multiple_of(33));
    let difference: Vec<_> = (0..2048).map(entry).collect();
    let mut graph = Graph::new(nodes)
        .input("x", DType::F32, &[8, 32])
        .initializer("large", Tensor::scalar(DType::F32, 100.0))
        .initializer("difference", Tensor::new(&[64, 32], &difference).unwrap());
    for (seed, name) in (1..).zip(["w1", "w2", "w3"]) {
        graph = graph.initializer(name, numbers(seed, &[32, 32], 0.3));
    }
    let desk = Desk::new();
    desk.write_model("model.onnx", graph.output("y"));
    (10..26)
        .for_each(|it| desk.write_array(&format!("data/{it}.npy"), &numbers(it, &[8, 32], 1.0)));
    desk.write_array("x.npy", &numbers(4, &[8, 32], 1.0));

    let error = |table: &str| output_error(&desk, &format!("--device portable {INT8}={table}"));
    desk.succeeds("calibrate model.onnx --data data -o plain");
    assert!(error("plain") > 0.3);
    for table in ["t.txt", "t.json", "t.flatbuffers"] {
        let said =
            desk.json(&format!("calibrate model.onnx --data data -o {table} --max-error 0.05"));
        assert_eq!(said["floats"], serde_json::json!([r#"MatMul "y""#]));
        assert!(said["relative_error"].as_f64().unwrap() <= 0.05);
        assert!((1e-3..0.05).contains(&error(table)), "{table}");
    }
    desk.exits(2, "calibrate model.onnx --data data -o table --max-error nan");
}

#[test]
fn photos_calibrate_as_the_arrays_that_run_makes_of_them() {
    let (desk, flags) = (Desk::new(), "--image-scale imagenet --image-crop 0.9 --image-bgr");
    for name in ["ring", "star"] {
        desk.write(&format!("photos/{name}.PNG"), desk.read(&format!("demo/{name}.png")));
        let flags = format!("-i demo/{name}.png {flags}");
        let (array, _) = desk.received(DType::F32, &[1, 3, 64, 64], &flags);
        desk.write_array(&format!("arrays/{name}.npy"), &array);
    }
    desk.write("photos/notes.txt", "taken at noon");
    desk.write("photos/._star.PNG", "what a Mac leaves");
    let told = desk.succeeds(&format!("calibrate demo/model.onnx --data photos -o a {flags}")).err;
    assert_eq!(told.matches("BGR").count(), 1, "{told}");
    has(&told, &["1 of the folder's entries are left out, such as photos/notes.txt"]);
    desk.succeeds("calibrate demo/model.onnx --data arrays -o b");
    assert_eq!(desk.read("a"), desk.read("b"));
}

#[test]
fn a_file_with_int8_weights_is_smaller_and_gives_the_same_answers() {
    const AVX2: &str = "--device cpu --option cpu_isa=avx2";
    let desk = network(0.3);
    // A steady, large input gives the later layers channels to equalise and means to correct for.
    for seed in 10..26 {
        let mut x = numbers(seed, &[1, 3, 4, 4], 1.0).to_vec::<f32>();
        x.iter_mut().enumerate().for_each(|(at, x)| *x += if at < 16 { 40.0 } else { 0.5 });
        let x = Tensor::new(&[1, 3, 4, 4], &x).unwrap();
        desk.write(&format!("data/{seed}.npz"), files::encode_npz([("x", &x)]).unwrap());
    }
    desk.succeeds("calibrate model.onnx --data data -o table");
    let details = ["pumice.means/a", "pumice.divisors/flat", "pumice.means/flat"];
    has(&String::from_utf8(desk.read("table")).unwrap(), &details);
    desk.succeeds(&format!("compile model.onnx -o whole {AVX2} {INT8}=table"));
    desk.succeeds(&format!("compile model.onnx -o small --int8-weights {AVX2} {INT8}=table"));
    desk.succeeds(&format!("compile whole -o later --int8-weights {AVX2}"));
    desk.succeeds(&format!("compile small -o again {AVX2}"));
    let saved = desk.read("whole").len() - desk.read("small").len();
    assert!(saved as f64 > 0.68 * desk.read("model.onnx").len() as f64, "{saved}");

    // The first quantises every layer, and the second leaves the first layer in floats.
    for device in ["--device portable", &format!("{AVX2} --option recompile=0")] {
        let answers = |file: &str| {
            desk.succeeds(&format!("run {file} -i data/10.npz -o y.npz {device}"));
            desk.read_arrays("y.npz").remove(0).1.to_vec::<f32>()
        };
        let expected = answers("whole");
        for file in ["small", "later", "again"] {
            let errors = answers(file).into_iter().zip(&expected).map(|(a, b)| (a - b).abs());
            assert!(errors.fold(0.0, f32::max) < 1e-4, "{file} {device}");
        }
    }
    desk.refuses("compile model.onnx -o small --int8-weights", &["int8_enable"]);
}

#[test]
fn no_output_takes_the_place_of_the_model() {
    let desk = network(0.3);
    let before = desk.read("model.onnx");
    for flags in ["calibrate --data data -o", "run -o", "run --trace", "compile -o"] {
        desk.refuses(&format!("{flags} ./model.onnx model.onnx"), &["would replace the model"]);
        desk.refuses(&format!("{flags} absent/file model.onnx"), &["no such folder"]);
        desk.refuses(&format!("{flags} data model.onnx"), &["it is a folder"]);
    }
    assert_eq!(desk.read("model.onnx"), before);
}

#[test]
fn no_output_takes_the_place_of_weights_or_of_another_input() {
    let desk = network(0.3);
    let model = pumice::Model::open(desk.path("model.onnx")).unwrap();
    model.save_onnx(&desk.path("split.onnx"), Some("weights")).unwrap();
    desk.succeeds("calibrate model.onnx --data data -o table");
    let kept = || ["weights", "table", "x.npy", "data/10.npz"].map(|name| desk.read(name));
    let before = kept();
    for flags in ["calibrate --data data -o", "run -o", "run --trace", "compile -o"] {
        desk.refuses(&format!("{flags} ./weights split.onnx"), &["the model's weights"]);
    }
    for command in [
        &format!("compile model.onnx -o table {INT8}=table"),
        &format!("run model.onnx -o table {INT8}=table"),
        "run model.onnx -i x=x.npy -o x.npy",
        "run model.onnx -o table --option migraphx_load_model_path=table",
        "calibrate model.onnx --data data -o data/10.npz",
    ] {
        desk.refuses(command, &["would replace the input"]);
    }
    assert_eq!(kept(), before);
    desk.succeeds(&format!("calibrate split.onnx --data data -o table {INT8}=table"));
}
