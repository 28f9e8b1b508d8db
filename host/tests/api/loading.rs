//! Models in files, and their external data.

use std::{
    ffi::CString,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use pumice::{ErrorKind, Model, Result, Session};

use crate::{apply, on_cpu, scaling_file, scratch};

const WEIGHT: [u8; 4] = 7.0_f32.to_le_bytes();

/// A model that returns one float, which it keeps at `location`.
fn external_model(location: &str) -> Vec<u8> {
    let field = |number: u8, bytes: &[u8]| {
        let length = [bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8];
        [&[number << 3 | 2], &length[..], bytes].concat()
    };
    let entry = [field(1, b"location"), field(2, location.as_bytes())].concat();
    let (is_float, is_external) = (vec![2 << 3, 1], vec![14 << 3, 1]);
    let tensor = [is_float, field(8, b"w"), field(13, &entry), is_external].concat();
    let node = [field(1, b"w"), field(2, b"y"), field(4, b"Identity")].concat();
    let graph = [field(1, &node), field(5, &tensor), field(12, &field(1, b"y"))].concat();
    let (ir_version, opset) = (vec![1 << 3, 10], field(8, &[2 << 3, 17]));
    [ir_version, field(7, &graph), opset].concat()
}

fn weight_of(model: &Path) -> Result<f32> {
    let mut context = Session::open(model, &on_cpu().threads(1))?.context();
    context.run(&[])?;
    Ok(context.output(0)?.to_vec()[0])
}

#[test]
fn external_data_is_found_in_and_below_the_models_folder() {
    let root = scratch(&["weights"]);
    fs::write(root.join("weights/w.bin"), WEIGHT).unwrap();
    for location in ["weights/w.bin", "./weights/w.bin", "weights\\w.bin"] {
        fs::write(root.join("model.onnx"), external_model(location)).unwrap();
        assert_eq!(weight_of(&root.join("model.onnx")), Ok(7.0), "{location}");
    }
    let from_memory = Model::from_bytes(external_model("weights/w.bin")).unwrap_err();
    assert!(from_memory.to_string().contains("by its path"), "{from_memory}");
}

#[test]
fn a_model_hubs_cache_of_links_loads() {
    let root = scratch(&["blobs", "snapshots/main"]);
    fs::write(root.join("blobs/1f"), external_model("model.onnx_data")).unwrap();
    fs::write(root.join("blobs/2e"), WEIGHT).unwrap();
    symlink("../../blobs/1f", root.join("snapshots/main/model.onnx")).unwrap();
    symlink("../../blobs/2e", root.join("snapshots/main/model.onnx_data")).unwrap();
    assert_eq!(weight_of(&root.join("snapshots/main/model.onnx")), Ok(7.0));
}

#[test]
fn external_data_outside_the_models_folder_is_refused() {
    let root = scratch(&["model", "model-other"]);
    let (model, outside) = (root.join("model/model.onnx"), root.join("model-other/w.bin"));
    fs::write(&outside, WEIGHT).unwrap();
    symlink(&outside, root.join("model/link")).unwrap();
    symlink("../model-other", root.join("model/folder")).unwrap();
    for location in ["../model-other/w.bin", outside.to_str().unwrap(), "link", "folder/w.bin"] {
        fs::write(&model, external_model(location)).unwrap();
        let error = weight_of(&model).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidModel);
        assert!(error.to_string().contains("outside the model's folder"), "{error}");
    }
    fs::write(&model, external_model("absent.bin")).unwrap();
    assert!(weight_of(&model).unwrap_err().to_string().contains("absent.bin"));
}

#[test]
fn a_folder_that_turns_into_a_link_while_loading_leads_nowhere_outside() {
    let root = scratch(&["model/weights", "other"]);
    fs::write(root.join("model/model.onnx"), external_model("weights/w.bin")).unwrap();
    fs::write(root.join("model/weights/w.bin"), WEIGHT).unwrap();
    fs::write(root.join("other/w.bin"), 9.0_f32.to_le_bytes()).unwrap();
    symlink("../other", root.join("model/link")).unwrap();
    let [weights, link] = ["model/weights", "model/link"]
        .map(|name| CString::new(root.join(name).as_os_str().as_bytes()).unwrap());
    let is_done = AtomicBool::new(false);
    let answers: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let here = libc::AT_FDCWD;
                // SAFETY: both paths are strings.
                unsafe {
                    libc::renameat2(
                        here,
                        weights.as_ptr(),
                        here,
                        link.as_ptr(),
                        libc::RENAME_EXCHANGE,
                    )
                };
            }
        });
        let answers =
            (0..5000).filter_map(|_| weight_of(&root.join("model/model.onnx")).ok()).collect();
        is_done.store(true, Ordering::Relaxed);
        answers
    });
    assert!(!answers.contains(&9.0));
}

#[test]
fn mapped_weights_survive_their_file_being_replaced() {
    let root = scratch(&[]);
    fs::write(root.join("model.onnx"), scaling_file(2.0)).unwrap();
    let model = Model::open_with(root.join("model.onnx"), &on_cpu().copy_weights(false)).unwrap();
    fs::write(root.join("new.onnx"), scaling_file(3.0)).unwrap();
    fs::rename(root.join("new.onnx"), root.join("model.onnx")).unwrap();
    assert_eq!(apply(&Session::new(model, &on_cpu()).unwrap(), 1, 1.0), Ok(4.0));
}
