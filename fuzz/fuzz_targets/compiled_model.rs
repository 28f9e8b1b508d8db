//! Any bytes either open as a compiled model or are refused, and any model that loads still does
//! once it is compiled.

#![no_main]

use std::io::Write;

use pumice_core::{
    Result,
    compiled::{CompiledFile, FileContents},
    model::Model,
    onnx::NoExternalData,
    tensor::{Bytes, digest},
};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = open(sealed(file).unwrap_or_else(|| file.to_vec()));
    let _ = round_trip(&Bytes::new(file.to_vec()));
});

fn open(file: Vec<u8>) -> Result<Model> {
    let file = CompiledFile::read(&Bytes::new(file))?;
    file.options()?;
    file.model()
}

fn round_trip(onnx: &Bytes) -> Result<()> {
    let source = Model::load(onnx, &mut NoExternalData)?;
    let mut file = Vec::new();
    FileContents::of_onnx(
        onnx,
        &mut NoExternalData,
        &Default::default(),
        &pumice_core::LoadOptions::new(&Default::default(), &Default::default()),
    )?
    .write(|piece| file.write_all(piece))
    .unwrap();
    assert_eq!(open(file).unwrap().signature, source.signature);
    Ok(())
}

/// `file` with the right checksum after its directory, which chance would never find.
fn sealed(file: &[u8]) -> Option<Vec<u8>> {
    let number = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
    let end = (0..number(12)?).try_fold(24, |at, _| Some(at + 36 + number(at + 32)?))?;
    let checksum = digest(file.get(..end)?).to_le_bytes();
    Some([&file[..end], &checksum, file.get(end + 16..)?].concat())
}
