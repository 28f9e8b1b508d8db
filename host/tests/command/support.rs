//! A scratch folder to run the command in, and small models to put there.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use pumice::{DType, Tensor, files};
use pumice_core::onnx::{Dim, Graph, Model, Node, write::write_model};
use serde_json::Value;

/// An empty folder for the calling test, but for links to `cases`, `demo` and `samples`.
pub struct Desk(PathBuf);

/// What a command printed.
pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Self {
        let test = thread::current().name().unwrap().replace("::", "-");
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("command").join(test);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        for name in ["cases", "demo", "samples"] {
            let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests").join(name);
            symlink(original, folder.join(name)).unwrap();
        }
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write_model(&self, name: &str, graph: Graph) {
        self.write(name, write_model(&Model::new(21, graph)));
    }

    pub fn write_array(&self, name: &str, tensor: &Tensor) {
        self.write(name, files::encode_npy(tensor).unwrap());
    }

    /// Those that hold numbers.
    pub fn read_arrays(&self, name: &str) -> Vec<(String, Tensor)> {
        let arrays = files::decode_npz(&self.read(name), &Default::default()).unwrap();
        let tensor = |(name, value)| match value {
            pumice::Value::Tensor(tensor) => Some((name, tensor)),
            _ => None,
        };
        arrays.into_iter().filter_map(tensor).collect()
    }

    /// `pumice` with the words of `line`, on the CPU unless they name a device.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pumice"));
        command.current_dir(&self.0).args(line.split_whitespace());
        if !line.contains("--device") {
            command.args(["--device", "cpu"]);
        }
        command
    }

    pub fn exits(&self, status: i32, line: &str) -> Printed {
        let output = self.command(line).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(output.status.code(), Some(status), "pumice {line}\n{out}{err}");
        assert!(!err.contains("panicked"), "{err}");
        Printed { out, err }
    }

    pub fn succeeds(&self, line: &str) -> Printed {
        self.exits(0, line)
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.succeeds(&format!("{line} --json")).out).unwrap()
    }

    /// Checks for status 1, no results, and one message with all of `parts`.
    pub fn refuses(&self, line: &str, parts: &[&str]) {
        let Printed { out, err } = self.exits(1, line);
        let errors: Vec<_> = err.lines().filter(|line| line.starts_with("error: ")).collect();
        assert_eq!((out.as_str(), errors.len()), ("", 1), "{err}");
        has(errors[0], parts);
    }

    /// What a model that takes `dtype` and `sizes` (0 for an open one) is given under `flags`.
    pub fn received(&self, dtype: DType, sizes: &[usize], flags: &str) -> (Tensor, String) {
        self.write_model("echo.onnx", echo(dtype, sizes));
        let notes = self.succeeds(&format!("run echo.onnx -o echo.npz {flags}")).err;
        (self.read_arrays("echo.npz").remove(0).1, notes)
    }
}

#[track_caller]
pub fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// `y = x`. A size of 0 is open.
pub fn echo(dtype: DType, sizes: &[usize]) -> Graph<'static> {
    let dims = sizes.iter().map(|&size| if size == 0 { Dim::Unknown } else { Dim::Fixed(size) });
    Graph::new([Node::new("Identity", &["x"], &["y"])]).dynamic_input("x", dtype, dims).output("y")
}

/// The `sum` and the `difference` of `a` and `b`, vectors of any length.
pub fn sum_and_difference() -> Graph<'static> {
    let nodes = [("Add", "sum"), ("Sub", "difference")];
    Graph::new(nodes.map(|(operator, output)| Node::new(operator, &["a", "b"], &[output])))
        .dynamic_input("a", DType::F32, [Dim::Named("length")])
        .dynamic_input("b", DType::F32, [Dim::Named("length")])
        .output("sum")
        .output("difference")
}

pub fn vector(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len()], values).unwrap()
}
