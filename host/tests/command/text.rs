//! Models that take or give strings, maps, sequences and optionals.

use pumice::{DType, Strings, Tensor, Value, files};
use pumice_core::onnx::{Dim, Graph, Node, Type, ValueInfo, write::write_strings};
use serde_json::json;

use crate::support::{Desk, has, vector};

const CLASSIFIER: &str = "cases/text-classifier/model.onnx";
const OUTPUTS: &str = "sequence of maps from string to f32";

fn taking(graph: Graph<'static>, name: &'static str, declared: Type<'static>) -> Graph<'static> {
    let inputs = [graph.inputs.clone(), vec![ValueInfo { name, value_type: Some(declared) }]];
    Graph { inputs: inputs.concat(), ..graph }
}

/// `y = x`, of any type.
fn echo(declared: Type<'static>) -> Graph<'static> {
    taking(Graph::new([Node::new("Identity", &["x"], &["y"])]), "x", declared).output("y")
}

fn floats() -> Box<Type<'static>> {
    Type::Tensor { dtype: Some(DType::F32), dims: Some(vec![Dim::Unknown]) }.into()
}

/// A `.npy` file with these fields in its header.
fn npy(fields: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{{fields}}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

#[test]
fn inspect_shows_values_and_not_their_tensors() {
    let desk = Desk::new();
    let out = desk.succeeds(&format!("inspect {CLASSIFIER} --shape report=2x1")).out;
    has(&out, &["report  string ?x1", OUTPUTS, "the length of the inputs' strings"]);
    assert!(!out.contains(".text") && !out.contains("i64"), "{out}");
    let report = desk.json(&format!("inspect {CLASSIFIER}"));
    assert_eq!(
        report["inputs"],
        json!([{ "name": "report", "type": "string", "shape": [null, 1] }])
    );
    assert_eq!(report["outputs"][1]["type"], OUTPUTS);
    desk.refuses(&format!("inspect {CLASSIFIER} --shape report=2"), &["must be string ?x1"]);
}

#[test]
fn text_on_the_command_line_gives_labels_and_maps() {
    let desk = Desk::new();
    let mut command = desk.command(&format!("run {CLASSIFIER} --print-top 1"));
    command.args(["--text", "the fan is very loud", "--text", "report=door left open"]);
    let out = String::from_utf8(command.output().unwrap().stdout).unwrap();
    has(&out, &["0  \"noise\"", "1  \"access\"", "0  {\"access\": 0.", "of output_probability"]);
    assert!(!out.contains(".text"), "{out}");

    let output = command.arg("--json").output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["outputs"][0]["value"], json!(["noise", "access"]));
    let (top, maps) = (&report["top"][0], &report["outputs"][1]["value"]);
    let row = top["index"].as_u64().unwrap() as usize / 3;
    assert_eq!(maps[row][top["label"].as_str().unwrap()], top["value"]);
}

#[test]
fn every_way_of_saving_text_gives_the_same_input() {
    let desk = Desk::new();
    desk.write_model("echo.onnx", echo(Type::Strings(None)));
    let words = ["a", "", "größe", "b\0c"];
    let strings = Strings::new(&[2, 2], words).unwrap();
    desk.write("x.pb", write_strings("x", &strings));
    let strings = Value::Strings(strings);
    desk.write("x.npy", files::encode_npy(&strings).unwrap());
    desk.write("x.npz", files::encode_npz([("x", &strings)]).unwrap());
    let bytes = "a\0\0\0\0\0\0größe\0\0\0\0\0\0\0b\0c\0\0\0\0";
    let fields = |descr| format!("'descr': '{descr}', 'fortran_order': True, 'shape': (2, 2)");
    desk.write("bytes.npy", npy(&fields("|S7"), bytes.as_bytes()));
    let units = "a\0\0\0\0größe\0\0\0\0\0b\0c\0\0".chars().flat_map(|c| u32::from(c).to_be_bytes());
    desk.write("big.npy", npy(&fields(">U5"), &units.collect::<Vec<_>>()));
    for file in ["x.pb", "x.npy", "x.npz", "x=x.npz", "bytes.npy", "big.npy"] {
        let report = desk.json(&format!("run echo.onnx -i {file} -o y.npy"));
        let expected = json!([{ "name": "y", "type": "string", "shape": [2, 2], "value": words }]);
        assert_eq!(report["outputs"], expected, "{file}");
        assert_eq!(desk.read("y.npy"), desk.read("x.npy"), "{file}");
    }
    assert_eq!(desk.json("run echo.onnx -i samples/text.npy")["outputs"][0]["value"][0], "cat");
}

#[test]
fn bytes_that_are_not_utf8_are_saved_as_they_are() {
    let desk = Desk::new();
    desk.write_model("echo.onnx", echo(Type::Strings(None)));
    desk.write("x.pb", write_strings("x", &Strings::new(&[1], [b"a\xff"]).unwrap()));
    has(&desk.succeeds("run echo.onnx -i x.pb -o y.npy").out, &["\"a\u{fffd}\""]);
    let file = desk.read("y.npy");
    assert!(file.ends_with(b"a\xff") && file.windows(3).any(|code| code == b"|S2"));
}

#[test]
fn a_terminal_is_shown_text_that_it_cannot_run_and_not_too_much_of_it() {
    let desk = Desk::new();
    desk.write_model("echo.onnx", echo(Type::Strings(None)));
    let texts = ["\u{1b}[2J\u{9b}", "नमस्ते", "a=b", "-1", &"x".repeat(300)];
    let flags: String = texts.iter().cycle().take(25).map(|it| format!(" --text {it}")).collect();
    let out = desk.succeeds(&format!("run echo.onnx{flags}")).out;
    has(&out, &["\"नमस्ते\"", "\"a=b\"", "\"-1\"", "x\"…", "… and 5 more"]);
    assert!(!out.contains(['\u{1b}', '\u{9b}']), "{out}");
    let report = desk.json(&format!("run echo.onnx{flags}"));
    assert_eq!(report["outputs"][0]["value"], json!(texts.repeat(5)));
}

#[test]
fn what_is_not_the_text_that_a_model_takes_is_refused() {
    let desk = Desk::new();
    desk.write_model("echo.onnx", echo(Type::Strings(Some(vec![Dim::Fixed(2)]))));
    desk.write_array("spans.npy", &Tensor::new(&[2], &[0_i64, 0]).unwrap());
    let fields = |descr| format!("'descr': '{descr}', 'fortran_order': False, 'shape': (2,)");
    desk.write("cut.npy", npy(&fields("<U9999999999999999999"), &[0; 8]));
    desk.write("odd.npy", npy(&fields("<U1"), &[0xff; 8]));
    desk.write("pickled.npy", npy(&fields("|O"), &[]));
    for (flags, reason) in [
        ("-i spans.npy", "must be string, but is i64"),
        ("-i demo/star.png", "takes text"),
        ("-i samples/text.npy", "must be string 2, but has shape 1"),
        ("-i cut.npy", "cut short"),
        ("-i odd.npy", "not Unicode"),
        ("-i pickled.npy", "as `str`"),
        ("--text a", "string 2, which cannot have 1 elements"),
        ("--text a --text b --print-top 1", "needs an output of numbers"),
    ] {
        desk.refuses(&format!("run echo.onnx {flags}"), &[reason]);
    }
    desk.refuses("run demo/model.onnx --text a", &["takes no strings"]);
}

#[test]
fn strings_that_are_not_given_are_filled_for_every_command() {
    let desk = Desk::new();
    let notes = desk.succeeds(&format!("run {CLASSIFIER} -o y.npz --profile --end-to-end")).err;
    has(&notes, &["`report` is not given", "string 1x1"]);
    let saved = files::decode_npz(&desk.read("y.npz"), &Default::default()).unwrap();
    assert!(matches!(&saved[0], (name, Value::Strings(_)) if name == "output_label"));
    desk.succeeds(&format!("compile {CLASSIFIER} --arch cpu -o model.pumice"));
    let report = desk.json("compare model.pumice --shape report=4x1");
    let outputs = report["outputs"].as_array().unwrap();
    let names = outputs.iter().map(|output| output["tensor"].as_str().unwrap());
    assert!(names.eq(["output_label", "output_probability", "output_probability.keys"]));
    assert!(outputs[0]["largest"].is_null() && outputs[0]["relative_error"] == 0.0);
}

#[test]
fn samples_for_calibration_may_hold_text() {
    let desk = Desk::new();
    let nodes = [Node::new("MatMul", &["a", "w"], &["b"]), Node::new("Identity", &["x"], &["y"])];
    let weights = Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0]).unwrap();
    let graph = Graph::new(nodes).input("a", DType::F32, &[1, 2]).initializer("w", weights);
    desk.write_model("model.onnx", taking(graph, "x", Type::Strings(None)).output("b").output("y"));
    let a = Value::Tensor(Tensor::new(&[1, 2], &[0.5_f32, -2.0]).unwrap());
    let x = Value::Strings(Strings::new(&[], ["note"]).unwrap());
    desk.write("data/0.npz", files::encode_npz([("x", &x), ("a", &a)]).unwrap());
    let report = desk.json("calibrate model.onnx --data data -o table.json --method min-max");
    assert_eq!(report["ranges"]["a"], 2.0);
}

#[test]
fn an_optional_may_be_left_out_and_an_absent_one_is_not_saved() {
    let desk = Desk::new();
    desk.write_model("echo.onnx", echo(Type::Optional(floats())));
    let saved = |flags: &str| {
        desk.succeeds(&format!("run echo.onnx -o y.npz {flags}"));
        let arrays = desk.read_arrays("y.npz").into_iter();
        arrays
            .map(|(name, tensor)| format!("{name} {:?}", tensor.to_vec::<f32>()))
            .collect::<Vec<_>>()
    };
    assert_eq!(saved(""), ["y.present [0.0]"]);
    desk.write_array("x.npy", &vector(&[7.0]));
    assert_eq!(saved("-i x.npy"), ["y [7.0]", "y.present [1.0]"]);
    desk.write_array("no.npy", &Tensor::scalar(DType::Bool, false));
    assert_eq!(saved("-i x.npy -i x.present=no.npy"), ["y.present [0.0]"]);
    has(&desk.succeeds("run echo.onnx").out, &["absent"]);
    has(&desk.succeeds("inspect echo.onnx").out, &["x  optional f32 ?"]);
}

#[test]
fn a_sequence_that_is_not_given_is_empty() {
    let desk = Desk::new();
    desk.write_model("echo.onnx", echo(Type::Sequence(floats())));
    let outputs = &desk.json("run echo.onnx")["outputs"];
    assert_eq!(outputs[1], json!({ "name": "y.shapes", "type": "i64", "shape": [0, 12] }));
}
