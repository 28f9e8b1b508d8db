//! NumPy's `.npz` format: a zip archive of `.npy` files, stored or deflated.

use std::{
    collections::HashSet,
    fmt::Display,
    io::{self, Cursor, Read, Write},
};

use pumice_core::{
    Error, Limits, Result,
    composite::Value,
    ensure, error,
    tensor::{Bytes, zeroed_bytes},
};
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::npy::{Array, decode_npy, room_for};

/// More than the archive's records for one member take beside its name, or than those at its end.
const RECORDS: usize = 256;

/// The arrays of an `.npz` file by name: tensors of numbers or of strings.
pub fn decode_npz(file: &[u8], limits: &Limits) -> Result<Vec<(String, Value)>> {
    let members = unzip(file, limits)?;
    ensure!(!members.is_empty(), BadInput, "the archive holds no .npy arrays");
    let decode = |(name, bytes)| match decode_npy(&Bytes::new(bytes)) {
        Ok(array) => Ok((name, array)),
        Err(error) => Err(error.at(format_args!("array `{name}`"))),
    };
    members.into_iter().map(decode).collect()
}

/// The `.npz` file of `arrays`, each as [`encode_npy`](super::encode_npy) takes it. Of several with
/// one name, as outputs can be, the first is kept.
pub fn encode_npz<'a, A: Array + 'a>(
    arrays: impl IntoIterator<Item = (&'a str, &'a A)>,
) -> Result<Vec<u8>> {
    let mut names = HashSet::new();
    let members = arrays.into_iter().filter(|(name, _)| names.insert(*name));
    let members = members.map(|(name, array)| Ok((name, array.header_and_elements()?)));
    let members = members.collect::<Result<Vec<_>>>()?;
    let length = |(header, elements): &(Vec<u8>, Bytes)| header.len() + elements.len();
    let room = members.iter().map(|(name, parts)| RECORDS + 2 * name.len() + length(parts));
    let room = room_for(room.fold(RECORDS, usize::saturating_add))?;

    let mut archive = ZipWriter::new(Cursor::new(room));
    let failed = |why: io::Error| error!(Io, "cannot make an .npz file: {why}");
    for (name, parts @ (header, elements)) in &members {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(length(parts) >= u32::MAX as usize);
        archive.start_file(format!("{name}.npy"), options).map_err(|why| failed(why.into()))?;
        archive.write_all(header).map_err(failed)?;
        archive.write_all(elements).map_err(failed)?;
    }
    Ok(archive.finish().map_err(|why| failed(why.into()))?.into_inner())
}

fn unzip(file: &[u8], limits: &Limits) -> Result<Vec<(String, Vec<u8>)>> {
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(damaged)?;
        let path = member.name().map_err(damaged)?;
        // The Finder adds a twin of each file to the archives that it makes.
        if let Some(name) = path.strip_suffix(".npy").filter(|_| !path.starts_with("__MACOSX/")) {
            arrays.push((index, name.to_owned(), member.size().try_into().unwrap_or(usize::MAX)));
        }
    }
    let total = arrays.iter().map(|&(.., size)| size).fold(0, usize::saturating_add);
    limits.check_unpacked("the archive", total.saturating_sub(file.len()))?;

    let unpack = |(index, name, size)| {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let mut bytes = zeroed_bytes(size)?;
        member.read_exact(&mut bytes).map_err(damaged)?;
        // Reaching the end is also what verifies the checksum.
        if member.read(&mut [0]).map_err(damaged)? > 0 {
            let why = format_args!("`{name}` is larger than the {size} bytes that it claims");
            return Err(damaged(why));
        }
        Ok((name, bytes))
    };
    arrays.into_iter().map(unpack).collect()
}

fn damaged(why: impl Display) -> Error {
    error!(BadInput, "the .npz file is damaged: {why}")
}
