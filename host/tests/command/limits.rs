//! A small file that asks for too much is refused quickly, by a process that has little to spare.

use std::process::Command;

use pumice::{DType, Tensor};
use pumice_core::onnx::{Function, Graph, Model, Node, write::write_model};

use crate::support::{Desk, echo, has};

/// In KiB of writable memory, and in seconds of the processor's time.
const CAPS: &str = "ulimit -d 131072 && ulimit -t 10";

/// The status of `pumice` on the words of `line` under [`CAPS`], and what it said went wrong.
fn capped(desk: &Desk, line: &str) -> (Option<i32>, String) {
    under(CAPS, desk, line)
}

/// As [`capped`], after the shell's commands `caps`.
fn under(caps: &str, desk: &Desk, line: &str) -> (Option<i32>, String) {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{caps} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_pumice")]);
    shell.args(line.split_whitespace()).args(["--device", "cpu", "--threads", "1"]);
    let output = shell.current_dir(desk.path(".")).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

fn run_capped(desk: &Desk, line: &str) -> (Option<i32>, String) {
    capped(desk, &format!("run {line}"))
}

#[track_caller]
fn is_refused(desk: &Desk, line: &str, option: &str) {
    let (status, message) = run_capped(desk, line);
    assert_eq!(status, Some(1), "{message}");
    has(&message, &["error: ", &format!("`{option}`")]);
}

#[track_caller]
fn runs(desk: &Desk, line: &str) {
    let (status, message) = run_capped(desk, line);
    assert_eq!(status, Some(0), "{message}");
}

fn names(count: usize) -> Vec<&'static str> {
    (0..count).map(|at| &*format!("v{at}").leak()).collect()
}

fn integers(elements: &[i64]) -> Tensor {
    Tensor::new(&[elements.len()], elements).unwrap()
}

/// Functions `levels` deep, each of which calls the next `calls` times.
fn calling(levels: usize, calls: usize) -> Vec<u8> {
    let (functions, values) = (names(levels + 1), names(calls + 1));
    let call = |level: usize, from, to| match level < levels {
        true => Node { domain: "local", ..Node::new(functions[level], &[from], &[to]) },
        false => Node::new("Neg", &[from], &[to]),
    };
    let function = |level| Function {
        domain: "local",
        name: functions[level],
        inputs: vec![values[0]],
        outputs: vec![values[calls]],
        nodes: values.windows(2).map(|pair| call(level + 1, pair[0], pair[1])).collect(),
        ..Function::default()
    };
    let graph = Graph::new([call(0, "x", "y")]).input("x", DType::F32, &[1]).output("y");
    write_model(&Model { functions: (0..levels).map(function).collect(), ..Model::new(21, graph) })
}

/// Loops `levels` deep of `trips` each.
fn looping(levels: usize, trips: i64) -> Graph<'static> {
    let mut node = Node::new("Neg", &["x"], &["y"]);
    for _ in 0..levels {
        let body = Graph::new([node]).input("trip", DType::I64, &[]).input("on", DType::Bool, &[]);
        let body = body.input("x", DType::F32, &[1]).output("on").output("y");
        node = Node::new("Loop", &["trips", "", "x"], &["y"]).with("body", body);
    }
    let graph = Graph::new([node]).initializer("trips", Tensor::scalar(DType::I64, trips));
    graph.input("x", DType::F32, &[1]).output("y")
}

#[test]
fn nesting_is_limited_and_the_deepest_that_can_be_allowed_runs() {
    let desk = Desk::new();
    desk.write("calls.onnx", calling(128, 1));
    desk.write_model("loops.onnx", looping(128, 1));
    for model in ["calls.onnx", "loops.onnx"] {
        is_refused(&desk, model, "max_nesting");
        is_refused(&desk, &format!("{model} --option max_nesting=127"), "max_nesting");
        is_refused(&desk, &format!("{model} --option max_nesting=129"), "max_nesting");
        runs(&desk, &format!("{model} --option max_nesting=128"));
    }
}

#[test]
fn nodes_are_counted_with_functions_inlined() {
    let desk = Desk::new();
    desk.write("trillion.onnx", calling(40, 2));
    is_refused(&desk, "trillion.onnx", "max_nodes");
    desk.write("thousand.onnx", calling(3, 10));
    is_refused(&desk, "thousand.onnx --option max_nodes=1000", "max_nodes");
    runs(&desk, "thousand.onnx --option max_nodes=1111");
}

#[test]
fn a_node_with_a_long_list_counts_for_more() {
    let desk = Desk::new();
    let node = Node::new("Constant", &[], &["y"]).with("value_ints", vec![0_i64; 1 << 14]);
    desk.write_model("model.onnx", Graph::new([node]).output("y"));
    is_refused(&desk, "model.onnx --option max_nodes=128", "max_nodes");
    runs(&desk, "model.onnx --option max_nodes=129");
}

#[test]
fn a_tensor_is_limited_even_if_it_is_a_view_or_a_filled_input() {
    let desk = Desk::new();
    let sum_of = |count| {
        let nodes =
            [Node::new("Expand", &["x", "count"], &["y"]), Node::new("ReduceSum", &["y"], &["z"])];
        let graph = Graph::new(nodes).initializer("count", integers(&[count]));
        graph.input("x", DType::F32, &[1]).output("z")
    };
    desk.write_model("view.onnx", sum_of(1 << 50));
    is_refused(&desk, "view.onnx", "max_tensor_size");
    desk.write_model("input.onnx", echo(DType::F32, &[1 << 31]));
    is_refused(&desk, "input.onnx", "max_tensor_size");
    desk.write_model("small.onnx", sum_of(1024));
    is_refused(&desk, "small.onnx --option max_tensor_size=4095", "max_tensor_size");
    runs(&desk, "small.onnx --option max_tensor_size=4KiB");
}

/// The nodes that make `v0`: ones, in the shape `sizes`.
fn ones() -> Vec<Node<'static>> {
    let one = Tensor::new(&[1], &[1.0_f32]).unwrap();
    vec![Node::new("ConstantOfShape", &["sizes"], &["v0"]).with("value", one)]
}

#[test]
fn what_is_too_large_to_fold_is_left_to_the_run_and_its_memory_limit() {
    let (desk, values) = (Desk::new(), names(41));
    let chain = |operator, links: usize| {
        let link = |pair: &[&'static str]| match operator {
            "Concat" => Node::new(operator, &[pair[0]; 2], &[pair[1]]).with("axis", 0),
            _ => Node::new(operator, &[pair[0]; 2], &[pair[1]]),
        };
        let nodes = ones().into_iter().chain(values[..=links].windows(2).map(link));
        Graph::new(nodes).initializer("sizes", integers(&[1 << 20])).output(values[links])
    };
    // Folded, these would take 160 MiB and 2 GiB.
    desk.write_model("sums.onnx", chain("Add", 40));
    runs(&desk, "sums.onnx --option mem_limit=16MiB -o out.npz");
    assert_eq!(desk.read_arrays("out.npz")[0].1.to_vec::<f32>(), vec![2_f32.powi(40); 1 << 20]);
    desk.write_model("doubling.onnx", chain("Concat", 8));
    let (status, message) = run_capped(&desk, "doubling.onnx --option mem_limit=16MiB");
    assert_eq!(status, Some(1));
    has(&message, &["memory limit"]);
}

#[test]
fn what_is_too_slow_to_fold_is_left_to_the_run() {
    let desk = Desk::new();
    let nodes = ones().into_iter().chain([Node::new("MatMul", &["v0", "v0"], &["y"])]);
    let graph = Graph::new(nodes).initializer("sizes", integers(&[1024, 1024])).output("y");
    desk.write_model("product.onnx", graph);
    assert_eq!(desk.json("inspect product.onnx")["placement"]["cpu"], 1);
}

#[test]
fn the_arithmetic_behind_a_size_is_limited() {
    let desk = Desk::new();
    let sized_by = |count| {
        let nodes = ones().into_iter().chain([
            Node::new("Cast", &["v0"], &["v1"]).with("to", 7),
            Node::new("ReduceMax", &["v1"], &["size"]),
            Node::new("Reshape", &["x", "size"], &["y"]),
        ]);
        let graph = Graph::new(nodes).initializer("sizes", integers(&[count]));
        graph.input("x", DType::F32, &[1, 1]).output("y")
    };
    desk.write_model("large.onnx", sized_by(1 << 28));
    is_refused(&desk, "large.onnx", "max_folded_size");
    desk.write_model("small.onnx", sized_by(1 << 16));
    is_refused(&desk, "small.onnx --option max_folded_size=64KiB", "max_folded_size");
    runs(&desk, "small.onnx");
}

#[test]
fn the_trips_of_all_loops_count_together() {
    let desk = Desk::new();
    desk.write_model("endless.onnx", looping(1, i64::MAX));
    is_refused(&desk, "endless.onnx", "max_loop_trips");
    desk.write_model("nested.onnx", looping(2, 10));
    is_refused(&desk, "nested.onnx --option max_loop_trips=109", "max_loop_trips");
    runs(&desk, "nested.onnx --option max_loop_trips=110 --print-time --repeat 3");
}

#[test]
fn a_sparse_tensor_is_limited() {
    let desk = Desk::new();
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    // No floats, in a shape with `rank` axes of 64.
    let model = |rank| {
        let values = [&[1 << 3, 0, 2 << 3, 1], &field(8, b"w")[..]].concat();
        let sparse = [field(1, &values), field(3, &vec![64; rank])].concat();
        field(7, &[field(15, &sparse), field(12, &field(1, b"w"))].concat())
    };
    let file = |rank| [&[1 << 3, 10], &model(rank)[..], &field(8, &[2 << 3, 17])].concat();
    desk.write("large.onnx", file(5));
    is_refused(&desk, "large.onnx", "max_unpacked_size");
    desk.write("small.onnx", file(3));
    is_refused(&desk, "small.onnx --option max_unpacked_size=512KiB", "max_unpacked_size");
    runs(&desk, "small.onnx");
}

#[test]
fn an_archive_is_limited_whatever_it_claims() {
    let desk = Desk::new();
    desk.write_model("model.onnx", echo(DType::F32, &[0, 0, 0]));
    let claiming = |size: u32| {
        let mut archive = desk.read("samples/compressed.npz");
        let entry = archive.windows(4).position(|mark| mark == b"PK\x01\x02").unwrap();
        archive[entry + 24..][..4].copy_from_slice(&size.to_le_bytes());
        desk.write("claim.npz", archive);
        "model.onnx -i x=claim.npz"
    };
    is_refused(&desk, claiming(3 << 30), "max_unpacked_size");
    is_refused(
        &desk,
        &format!("{} --option max_unpacked_size=1MiB", claiming(2 << 20)),
        "max_unpacked_size",
    );
    has(&run_capped(&desk, claiming(100)).1, &["damaged"]);
    runs(&desk, "model.onnx -i x=samples/compressed.npz");
}

#[test]
fn an_image_is_limited() {
    let desk = Desk::new();
    let mut photo = desk.read("samples/grey.jpg");
    let frame = photo.windows(2).position(|mark| mark == [0xff, 0xc0]).unwrap();
    photo[frame + 5..][..4].fill(0xf0);
    desk.write("vast.jpg", photo);
    is_refused(&desk, "demo/model.onnx -i vast.jpg", "max_unpacked_size");
    let star = "demo/model.onnx -i demo/star.png";
    is_refused(&desk, &format!("{star} --option max_unpacked_size=1KiB"), "max_unpacked_size");
    runs(&desk, star);
}

#[test]
fn ranking_and_comparing_an_output_take_no_multiple_of_its_size() {
    let desk = Desk::new();
    desk.write_model("model.onnx", echo(DType::U8, &[16 << 20]));
    runs(&desk, "model.onnx --fill-mode zeros --print-top 1000");
    let (status, message) = capped(&desk, "compare model.onnx --fill-mode zeros");
    assert_eq!(status, Some(0), "{message}");
}

#[test]
fn an_output_that_leaves_no_room_for_its_file_is_refused() {
    let desk = Desk::new();
    let nodes = [Node::new("ConstantOfShape", &["sizes"], &["y"])];
    desk.write_model("model.onnx", Graph::new(nodes).input("sizes", DType::I64, &[1]).output("y"));
    // From what fits three times over to what does not fit once.
    for (mebibytes, file) in (30..140).step_by(12).zip(["y.npy", "y.npz"].iter().cycle()) {
        desk.write_array("sizes.npy", &integers(&[mebibytes << 18]));
        let (status, message) = run_capped(&desk, &format!("model.onnx -i sizes.npy -o {file}"));
        let is_refused = status == Some(1) && message.starts_with("error: ");
        assert!(status == Some(0) || is_refused && mebibytes > 30, "{mebibytes} MiB: {message}");
    }
}

#[test]
fn a_count_that_memory_cannot_hold_is_refused() {
    let desk = Desk::new();
    desk.write_model("model.onnx", echo(DType::U8, &[1 << 20]));
    for flag in ["--print-top", "--repeat"] {
        let (status, message) = run_capped(&desk, &format!("model.onnx {flag} {}", u32::MAX));
        assert_eq!(status, Some(1), "{message}");
        has(&message, &["error: ", flag]);
    }
}

#[test]
fn a_secret_or_certificate_that_never_ends_is_refused() {
    let desk = Desk::new();
    // With no model folder, the server cannot go on to listen.
    for flags in ["--token-file /dev/zero", "--tls-cert /dev/zero --tls-key /dev/zero"] {
        let (status, message) = capped(&desk, &format!("serve --models absent {flags}"));
        assert_eq!(status, Some(1), "{message}");
        has(&message, &["/dev/zero", "does not end"]);
    }
}

#[test]
fn a_model_that_is_too_large_for_the_address_space_is_an_error() {
    let desk = Desk::new();
    let names: Vec<_> = (0..20_000).map(|number| format!("v{number}")).collect();
    let chain = names.windows(2).map(|pair| Node::new("Softmax", &[&pair[0]], &[&pair[1]]));
    let graph = Graph::new(chain).input("v0", DType::F32, &[4]).output(&names[names.len() - 1]);
    desk.write_model("nodes.onnx", graph);
    let weights = Tensor::new(&[2048, 4096], &vec![1.0_f32; 2048 * 4096]).unwrap();
    let graph = Graph::new([Node::new("MatMul", &["x", "w"], &["y"])]).initializer("w", weights);
    desk.write_model("weights.onnx", graph.input("x", DType::F32, &[1, 2048]).output("y"));
    for file in ["nodes.onnx", "weights.onnx"] {
        let fits = |mib: u64| {
            let line = format!("run {file} --fill-mode ones");
            let (status, message) = under(&format!("ulimit -v {}", mib << 10), &desk, &line);
            let is_refused = status == Some(1)
                && (message.contains("no room") || message.contains("out of memory"));
            assert!(status == Some(0) || is_refused, "{file} in {mib} MiB: {message}");
            !is_refused
        };
        let least = (40..1000).step_by(12).find(|&mib| fits(mib));
        assert!(least > Some(40), "{file}: {least:?}");
    }
}
