//! Operator sets that are newer than any that Pumice knows.

use std::fs;

use pumice::{DType, ErrorKind, Model, Session, Tensor};
use pumice_core::{
    compiled::FileContents,
    onnx::{self, Function, Graph, NoExternalData, Node, write::write_model},
    operators::NEWEST_OPSET,
    tensor::Bytes,
};

use crate::{fixture::assert_fails, on_cpu, scratch};

const MICROSOFT: &str = "com.microsoft";

/// `Gelu` of `domain` under the model's `opsets`; in a function, if that has `own` ones.
fn file(domain: &str, opsets: &[(&str, i64)], own: Option<&[(&str, i64)]>) -> Vec<u8> {
    let gelu = Node { domain, ..Node::new("Gelu", &["x"], &["y"]) };
    let call = Node { domain: "local", ..Node::new("F", &["x"], &["y"]) };
    let graph = Graph::new([if own.is_some() { call } else { gelu.clone() }]);
    let functions = own.map(|own| Function {
        name: "F",
        domain: "local",
        opsets: own.to_vec(),
        inputs: vec!["x"],
        outputs: vec!["y"],
        nodes: vec![gelu],
        ..Function::default()
    });
    let model = onnx::Model::new(0, graph.input("x", DType::F32, &[1]).output("y"));
    write_model(&onnx::Model {
        opsets: opsets.to_vec(),
        functions: Vec::from_iter(functions),
        ..model
    })
}

/// `onnx` as a compiled model, whatever its operator sets.
fn in_container(onnx: Vec<u8>) -> Vec<u8> {
    let (contents, mut file) = (
        FileContents::of_onnx(
            &Bytes::new(onnx),
            &mut NoExternalData,
            &Default::default(),
            &pumice_core::LoadOptions::new(&Default::default(), &Default::default()),
        ),
        Vec::new(),
    );
    contents.unwrap().write(|piece| std::io::Write::write_all(&mut file, piece)).unwrap();
    file
}

#[test]
fn a_newer_opset_is_refused_and_listed_unless_the_option_says_to_try() {
    let known = ("", NEWEST_OPSET);
    let next = format!("opset {} of ai.onnx", NEWEST_OPSET + 1);
    let cases = [
        (file("", &[("", NEWEST_OPSET + 1)], None), &next[..]),
        (file("", &[("ai.onnx", 1000)], None), "opset 1000 of ai.onnx"),
        (file("", &[known, ("", 40)], None), "opset 40 of ai.onnx"),
        (file("", &[known], Some(&[("", 40)])), "opset 40 of ai.onnx"),
        (file(MICROSOFT, &[known, (MICROSOFT, 2)], None), "opset 2 of com.microsoft"),
        (file(MICROSOFT, &[known, (MICROSOFT, 2)], Some(&[known])), "opset 2 of com.microsoft"),
        (file(MICROSOFT, &[known], Some(&[(MICROSOFT, 3)])), "opset 3 of com.microsoft"),
        (in_container(file("", &[("", 40)], None)), "opset 40 of ai.onnx"),
    ];
    let (path, trying) = (scratch(&[]).join("model"), on_cpu().allow_newer_opsets(true));
    for (file, named) in cases {
        fs::write(&path, file).unwrap();
        assert_fails(
            Session::open(&path, &on_cpu()),
            ErrorKind::Unsupported,
            &[named, "`allow_newer_opsets=1`"],
        );
        let listed = Model::describe(&path, &on_cpu()).unwrap().unsupported;
        assert!(matches!(&listed[..], [only] if only.starts_with(named)), "{listed:?}");
        let session = Session::open(&path, &trying).unwrap();
        let large = Tensor::new(&[1], &[30.0_f32]).unwrap();
        assert_eq!(session.run([("x", &large)]).unwrap()[0].to_vec::<f32>(), [30.0]);
    }
}

#[test]
fn the_version_of_a_domain_that_no_operator_uses_does_not_matter() {
    let opsets = [("", NEWEST_OPSET), (MICROSOFT, 1000), ("ai.onnx.ml", 99), ("local", 7)];
    let model = Model::from_bytes(file("", &opsets, Some(&opsets))).unwrap();
    assert_eq!(model.description().unsupported, [""; 0]);
}
