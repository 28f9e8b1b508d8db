use super::{
    types::DTYPES,
    write::{Fields, entry, write_model, write_tensor},
    *,
};
use crate::{
    ErrorKind, LoadOptions, Result,
    composite::{Value, ValueSpec},
    signature::{Role, TensorSpec},
    tensor::{Bytes, DType, Tensor},
};

fn fields() -> Fields {
    Fields::default()
}

fn header(dtype: DType, dims: &[i64]) -> Fields {
    fields().ints(1, dims.iter().copied()).int(2, dtype_code(dtype).into()).bytes(8, "w")
}

fn packed(numbers: &[i64]) -> Fields {
    numbers.iter().fold(fields(), |run, &number| run.varint(number as u64))
}

fn decode(tensor: Fields) -> Result<Tensor> {
    Ok(read_tensor(&Bytes::new(tensor.0))?.1)
}

fn file_of(graph: Fields) -> Bytes {
    Bytes::new(fields().int(1, 8).bytes(7, graph).bytes(8, fields().int(2, 17)).0)
}

fn read_model<'a>(file: &'a Bytes, external: &mut dyn ExternalData) -> Result<Model<'a>> {
    super::read_model(file, external, &LoadOptions::new(&Default::default(), &Default::default()))
}

fn refusal(file: &Bytes) -> String {
    let error = read_model(file, &mut NoExternalData).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidModel, "{error}");
    error.to_string()
}

/// Uses every field that the reader keeps.
fn sample() -> Model<'static> {
    let weights = Tensor::new(&[2], &[1.5_f32, -2.0]).unwrap();
    let body = Graph::new([Node::new("Identity", &["x"], &["inner"])]).output("inner");
    let tensor = Type::Tensor { dtype: None, dims: None };
    let nested = Type::Optional(Box::new(Type::Sequence(Box::new(tensor))));
    let node = Node::new("Scale", &["x", "", "w"], &["y"])
        .with("float", 0.25)
        .with("int", -3)
        .with("text", "edge")
        .with("tensor", weights.clone())
        .with("graph", body)
        .with("type", Attribute::Type(nested))
        .with("floats", vec![1.0, -0.5])
        .with("ints", [i64::MIN, 0, i64::MAX])
        .with("none", Attribute::Floats(vec![]))
        .with("texts", Attribute::Texts(vec![b"a", b"\xff"]));
    let graph = Graph::new([Node { name: "first", domain: "local", overload: "v2", ..node }])
        .dynamic_input("x", DType::F16, [Dim::Named("batch"), Dim::Fixed(0), Dim::Unknown])
        .initializer("w", weights)
        .output("y");
    let function = Function {
        name: "Scale",
        domain: "local",
        overload: "v2",
        opsets: vec![("", 18)],
        inputs: vec!["a"],
        outputs: vec!["b"],
        defaults: vec![("float", 1.0.into())],
        nodes: vec![Node::new("Elu", &["a"], &["b"]).with("alpha", Attribute::Reference("float"))],
    };
    Model {
        producer: "tests",
        producer_version: "1",
        metadata: vec![("labels", "cat,dog")],
        functions: vec![function],
        ..Model::new(17, graph)
    }
}

#[test]
fn a_model_survives_writing_and_reading() {
    let file = Bytes::new(write_model(&sample()));
    let model = read_model(&file, &mut NoExternalData).unwrap();
    let expected =
        Model { file_bytes: file.len(), field_count: model.field_count, nesting: 1, ..sample() };
    assert_eq!(format!("{model:#?}"), format!("{expected:#?}"));
    assert_eq!(model.graph.initializers[0].1.to_vec::<f32>(), [1.5, -2.0]);
}

#[test]
fn every_element_type_survives_writing_and_reading() {
    for dtype in DTYPES {
        assert_eq!(dtype_from_code(dtype_code(dtype).into()), Ok(dtype));
        let tensor = Tensor::from_scalars(dtype, &[7], (-3..4).map(Into::into)).unwrap();
        let read = decode(Fields(write_tensor("w", &tensor))).unwrap();
        assert_eq!((read.dtype(), &**read.bytes()), (dtype, &**tensor.bytes()));
    }
    assert!(dtype_from_code(8).unwrap_err().to_string().contains("string"));
    assert_eq!(dtype_from_code(14).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn raw_and_packed_floats_stay_in_the_file() {
    for (dtype, field, count) in [(DType::F32, 9, 2), (DType::F32, 4, 2), (DType::F64, 10, 1)] {
        let file = file_of(fields().bytes(5, header(dtype, &[count]).bytes(field, [7; 8])));
        let model = read_model(&file, &mut NoExternalData).unwrap();
        let in_file = file.windows(8).find(|bytes| *bytes == [7; 8]).unwrap();
        assert_eq!(model.graph.initializers[0].1.bytes().as_ptr_range(), in_file.as_ptr_range());
    }
}

#[test]
fn a_tensor_file_is_aligned_wherever_its_elements_are() {
    for name in ["a", "ab", "abc"] {
        let tensor =
            decode(header(DType::F32, &[1]).bytes(8, name).bytes(9, 2.5_f32.to_le_bytes()));
        let tensor = tensor.unwrap();
        assert_eq!((tensor.bytes().as_ptr().addr() % 4, tensor.to_vec::<f32>()), (0, vec![2.5]));
    }
}

#[test]
fn typed_lists_may_be_packed_unpacked_or_both() {
    let values = |tensor| decode(tensor).unwrap().to_vec::<f64>();
    let floats = header(DType::F32, &[3]).floats(4, [1.0, 2.0]).bytes(4, 3_f32.to_le_bytes());
    assert_eq!(values(floats), [1.0, 2.0, 3.0]);
    let longs = header(DType::I64, &[3]).bytes(7, packed(&[-1, 300])).int(7, 1 << 40);
    assert_eq!(values(longs), [-1.0, 300.0, 2_f64.powi(40)]);
    assert_eq!(values(header(DType::I8, &[2]).ints(5, [-128, 5])), [-128.0, 5.0]);
    assert_eq!(values(header(DType::F16, &[]).int(5, 0xc000)), [-2.0]);
    assert_eq!(values(header(DType::U32, &[1]).int(11, 4_000_000_000)), [4e9]);
    assert_eq!(values(header(DType::I4, &[3]).ints(5, [0x8f, 0x07])), [-1.0, -8.0, 7.0]);
    assert_eq!(values(header(DType::I2, &[4]).int(5, 0b11_10_01_00)), [0.0, 1.0, -2.0, -1.0]);
}

#[test]
fn data_must_match_the_shape() {
    for tensor in [
        header(DType::F32, &[2]).bytes(9, [0; 7]),
        header(DType::I64, &[2]).ints(7, [1, 2, 3]),
        header(DType::U4, &[3]).bytes(9, [0]),
        header(DType::F32, &[1 << 20]),
        header(DType::F32, &[-1]),
    ] {
        assert!(refusal(&file_of(fields().bytes(5, tensor))).starts_with("tensor `w`: "));
    }
    assert!(decode(header(DType::F32, &[1 << 30; 4])).is_err());
}

#[test]
fn sparse_initializers_become_dense() {
    let sparse = |indices: Fields, dims: [i64; 2]| {
        let values = header(DType::I32, &[2]).ints(5, [7, 9]);
        file_of(fields().bytes(15, fields().bytes(1, values).bytes(2, indices).ints(3, dims)))
    };
    let positions = |at| header(DType::I64, &[2]).ints(7, at);
    for indices in [positions([1, 5]), header(DType::I64, &[2, 2]).ints(7, [0, 1, 1, 2])] {
        let file = sparse(indices, [2, 3]);
        let graph = read_model(&file, &mut NoExternalData).unwrap().graph;
        assert_eq!(graph.initializers[0].1.to_vec::<i32>(), [0, 7, 0, 0, 0, 9]);
    }
    assert!(refusal(&sparse(positions([1, 6]), [2, 3])).contains("index 6 is outside"));
    let huge = sparse(positions([1, 5]), [1 << 15, 1 << 15]);
    assert_eq!(read_model(&huge, &mut NoExternalData).unwrap_err().kind(), ErrorKind::OverLimit);
}

#[test]
fn a_string_initializer_hides_nothing_else() {
    let labels = fields().int(1, 1).int(2, 8).bytes(6, "cat").bytes(8, "labels");
    let file = file_of(fields().bytes(5, labels).bytes(5, header(DType::I64, &[]).int(7, 1)));
    let graph = read_model(&file, &mut NoExternalData).unwrap().graph;
    match &graph.strings[..] {
        [("labels", strings)] => assert!(strings.iter().eq([b"cat"])),
        _ => assert_eq!(graph.unsupported_initializers, [("labels", "a string tensor")]),
    }
    assert_eq!(graph.strings.len(), usize::from(crate::CLASSICAL));
    assert_eq!(graph.initializers.len(), 1);
}

#[test]
fn an_attribute_needs_only_its_kind_or_its_value() {
    let attributes = [fields().ints(8, [1, 2]), fields().int(20, 2), fields().int(20, 8)];
    let file = file_of(fields().bytes(1, fields().list(5, attributes).bytes(7, "ai.onnx")));
    let node = &read_model(&file, &mut NoExternalData).unwrap().graph.nodes[0];
    let found: Vec<_> = node.attributes.iter().map(|(_, value)| format!("{value:?}")).collect();
    assert_eq!(found, ["Ints([1, 2])", "Int(0)", "Texts([])"]);
    assert_eq!(node.domain, "");
}

#[test]
fn a_side_file_is_opened_once_and_its_bounds_are_checked() {
    struct Folder(Vec<String>);
    impl ExternalData for Folder {
        fn open(&mut self, location: &str) -> Result<Bytes> {
            self.0.push(location.into());
            Ok(Bytes::new(vec![0, 1, 2, 3, 4]))
        }
    }
    let at = |offset| {
        let entries = [entry("location", "w.bin"), entry("offset", offset)];
        header(DType::U8, &[2]).list(13, entries).int(14, 1)
    };
    let (file, mut folder) = (file_of(fields().list(5, [at("0"), at("3")])), Folder(vec![]));
    let graph = read_model(&file, &mut folder).unwrap().graph;
    assert_eq!(graph.initializers[1].1.to_vec::<u8>(), [3, 4]);
    assert_eq!(folder.0, ["w.bin"]);
    assert!(refusal(&file).contains("separate file `w.bin`"));
    for offset in ["4", "-1", "18446744073709551615"] {
        let error = read_model(&file_of(fields().bytes(5, at(offset))), &mut folder).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidModel);
    }
}

#[test]
fn test_data_may_be_a_sequence_an_optional_or_a_map() {
    let read = |fields: &Fields, role| {
        let spec = |role| TensorSpec { name: "s".into(), dtype: DType::F32, dims: None, role };
        let specs = [Role::Elements, role].map(spec);
        read_value(&Bytes::new(fields.0.clone()), ValueSpec::all(&specs).next()).unwrap()
    };
    let sequence = fields().bytes(1, "s").int(2, 1).list(3, vec![header(DType::F32, &[0]); 2]);
    let (name, tensors) = read(&sequence, Role::Shapes);
    assert!(name == "s" && matches!(tensors, Value::Sequence(all) if all.len() == 2));
    assert!(matches!(read(&fields().int(2, 1), Role::Presence).1, Value::Absent));
    assert!(matches!(read(&fields().bytes(5, sequence), Role::Presence).1, Value::Sequence(_)));
    let values = fields().list(3, [1.5, 2.5].map(|it| header(DType::F32, &[]).floats(4, [it])));
    let Value::Map(map) = read(&fields().int(2, 7).ints(3, [4, 9]).bytes(5, values), Role::Keys).1
    else {
        panic!("it is no map")
    };
    let [Value::Tensor(keys), Value::Tensor(values)] = &*map else { panic!("it holds no numbers") };
    assert_eq!((keys.to_vec::<i64>(), values.to_vec::<f32>()), (vec![4, 9], vec![1.5, 2.5]));
}

#[test]
fn other_formats_are_named() {
    let cases: [(&[u8], &str); 9] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"PK\x03\x04\0\0\x08\x08", "PyTorch"),
        (b"\x48\0\0\0\0\0\0\0{\"w\":{", "safetensors"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x1c\0\0\0TFL3\x14\0", "TFLite"),
        (b"\x14\0\0\0ORTM\0\0", "ORT-format"),
        (b"just some text", "not an ONNX model"),
    ];
    for (file, expected) in cases {
        let message = refusal(&Bytes::new(file));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_model_cut_anywhere_is_refused() {
    let whole = Bytes::new(write_model(&Model::new(17, sample().graph)));
    let graph_start = write_model(&Model::new(17, Graph::default())).len();
    for end in 0..whole.len() {
        let message = refusal(&whole.slice(0..end).unwrap());
        assert!(end < graph_start || message.contains("cut short"), "{end}: {message}");
    }
}

#[test]
fn no_damaged_byte_causes_a_panic() {
    let whole = write_model(&sample());
    let mut refused = 0;
    for (at, byte) in (0..whole.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        refused += usize::from(read_model(&Bytes::new(damaged), &mut NoExternalData).is_err());
    }
    assert!(refused > whole.len());
}

#[test]
fn nesting_is_limited() {
    let graphs = |depth| {
        let wrap = |body, _| fields().bytes(1, fields().bytes(5, fields().bytes(6, body)));
        file_of((0..depth).fold(fields(), wrap))
    };
    let outcome = |file| read_model(&file, &mut NoExternalData).map(drop).map_err(|why| why.kind());
    let deepest = crate::Limits::default().nesting;
    assert_eq!(outcome(graphs(deepest)), Ok(()));
    assert_eq!(outcome(graphs(deepest + 1)), Err(ErrorKind::OverLimit));
    let sequences =
        (0..5000).fold(fields(), |inner, _| fields().bytes(4, fields().bytes(1, inner)));
    let declared = file_of(fields().bytes(11, fields().bytes(2, sequences)));
    assert_eq!(outcome(declared), Err(ErrorKind::OverLimit));
}
