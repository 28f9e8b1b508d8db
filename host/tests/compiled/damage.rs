//! Files that are not as they were written.

use pumice::ErrorKind;
use pumice_core::{compiled::FileContents, onnx::NoExternalData, tensor::Bytes};

use super::{support::has, *};

#[test]
fn a_file_cut_anywhere_is_refused() {
    let file = compile(network(0), &cpu());
    for length in 8..file.len() {
        let error = Model::from_bytes(file[..length].to_vec()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidModel);
        has(&error.to_string(), &["cut short"]);
    }
}

#[test]
fn no_flipped_byte_gives_a_wrong_answer() {
    let file = compile(network(0), &cpu());
    // The portable device reads the plain weights, and the CPU the packed ones.
    for options in [cpu(), cpu().device(DeviceChoice::Portable)] {
        let (expected, mut refused) = (answer(network(0), &options).unwrap(), 0);
        let places = Vec::from_iter((0..1024).chain((1024..file.len()).step_by(29)));
        for &place in &places {
            let mut damaged = file.clone();
            damaged[place] ^= 1 << (place % 8);
            match answer(damaged, &options) {
                Ok(found) => assert_eq!(found, expected, "byte {place}"),
                Err(error) => {
                    let kinds = [ErrorKind::InvalidModel, ErrorKind::Unsupported];
                    assert!(kinds.contains(&error.kind()), "byte {place}: {error}");
                    refused += 1;
                }
            }
        }
        assert!(0 < refused && refused < places.len());
    }
}

#[test]
fn a_damaged_artefact_is_built_again_with_a_warning() {
    let desk = desk();
    desk.write("a.pumice", with_last_section_damaged(compile(network(0), &cpu())));
    let (found, notes) = run(&desk, "a.pumice");
    assert_eq!(found, run(&desk, "a.onnx").0);
    has(&notes, &["warning: ", "fails its checksum", "built now"]);
}

#[test]
fn plain_weights_are_read_only_if_they_are_used() {
    let (mut file, matrix) = (compile(network(0), &cpu()), pattern(&[256, 2], 3));
    let start = file.windows(2048).position(|window| *window == **matrix.bytes()).unwrap();
    file[start + 100] ^= 1;
    assert_eq!(answer(file.clone(), &cpu()), answer(network(0), &cpu()));
    let error = answer(file.clone(), &cpu().device(DeviceChoice::Portable)).unwrap_err();
    has(&error.to_string(), &["damaged", "tensor/"]);
    assert!(Model::from_bytes(file).unwrap().compile(&[], &cpu()).is_err());
}

#[test]
fn a_newer_format_is_refused_by_number() {
    let mut file = compile(network(0), &cpu());
    file[8] = 3;
    let error = Model::from_bytes(file).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    has(&error.to_string(), &["format version 3", "update Pumice"]);
}

#[test]
fn a_file_can_set_no_option_but_those_that_shape_its_graph() {
    for key in ["migraphx_model_cache_dir", "frame_of_a_later_release"] {
        let mut contents = FileContents::of_onnx(
            &Bytes::new(network(0)),
            &mut NoExternalData,
            &Default::default(),
            &pumice_core::LoadOptions::new(&Default::default(), &Default::default()),
        )
        .unwrap();
        contents.add_option(key, "1".into());
        let mut file = Vec::new();
        contents.write(|piece| std::io::Write::write_all(&mut file, piece)).unwrap();
        has(&answer(file, &cpu()).unwrap_err().to_string(), &[key, "cannot apply"]);
    }
}
