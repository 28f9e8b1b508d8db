//! Writing a compiled model.

use alloc::{format, string::String, vec::Vec};

use hashbrown::HashMap;

use super::{
    CHECKSUM_BYTES, ENTRY_BYTES, FORMAT_VERSION, GRAPH, HEADER_BYTES, Key, MAGIC, OPTION, ROUNDED,
    SECTION_ALIGNMENT, SECTION_BYTES, TENSOR, rounded, section_name,
};
use crate::{
    LoadOptions, Result,
    heap::Headroom,
    model::{Calibration, RoundedWeights},
    onnx::{self, ExternalData},
    tensor::{Bytes, digest},
};

/// The sections of a file that is yet to be written, in the order in which they were added. They
/// are shared, not copied.
#[derive(Clone, Debug, Default)]
pub struct FileContents {
    parts: Vec<Part>,
    places: HashMap<String, usize>,
}

#[derive(Clone, Debug)]
struct Part {
    name: String,
    bytes: Bytes,
    checksum: u128,
}

/// The tensors to store in a byte for each element, by the checksum of their floats.
#[derive(Debug, Default)]
pub struct Rounding(HashMap<u128, Bytes>);

impl Rounding {
    /// Also notes in `calibration` the bias that rounding adds, which the result no longer shows.
    pub fn new(weights: Vec<RoundedWeights>, calibration: &mut Calibration) -> Result<Self> {
        let mut sections = HashMap::new();
        for each in weights {
            let section = rounded::encode(&each);
            if let Some(corrections) = each.corrections {
                calibration.correct(&rounded::decode(&section)?, corrections);
            }
            sections.insert(each.digest, section);
        }
        Ok(Self(sections))
    }
}

impl FileContents {
    /// The graph and the tensors of an ONNX file, external ones included.
    pub fn of_onnx(
        file: &Bytes,
        external: &mut dyn ExternalData,
        rounding: &Rounding,
        options: &LoadOptions,
    ) -> Result<Self> {
        let (mut tensors, mut headroom) = (Vec::new(), Headroom::default());
        let graph = onnx::move_tensors_out(file, external, options, &mut |bytes| {
            headroom.take(SECTION_BYTES)?;
            let checksum = bytes.digest_until(options.interrupt)?;
            bytes.release();
            let (bytes, checksum, ending) = match rounding.0.get(&checksum) {
                Some(section) => (section.clone(), section.digest(), ROUNDED),
                None => (bytes, checksum, ""),
            };
            // With these names in it, the graph's checksum covers the weights too.
            let name = format!("{TENSOR}{checksum:032x}{ending}");
            tensors.push(Part { name: name.clone(), bytes, checksum });
            Ok((name, None))
        })?;
        headroom.take_apart(tensors.len() * SECTION_BYTES)?;
        let mut contents = Self::default();
        contents.add(GRAPH.into(), &Bytes::new(graph));
        tensors.into_iter().for_each(|tensor| contents.insert(tensor));
        Ok(contents)
    }

    /// Adds an option that shapes the graph.
    pub fn add_option(&mut self, key: &str, value: String) {
        self.add(format!("{OPTION}{key}"), &Bytes::new(value.into_bytes()));
    }

    /// Adds an artefact, unless one has that key already.
    pub fn add_artefact(&mut self, key: &Key, artefact: &Bytes) {
        self.add(section_name(key), artefact);
    }

    /// Adds the sections of `other` that are not here yet.
    pub fn append(&mut self, other: Self) {
        other.parts.into_iter().for_each(|part| self.insert(part));
    }

    /// The artefact that was added under `key`.
    pub fn artefact(&self, key: &Key) -> Option<Bytes> {
        self.part(&section_name(key)).map(|part| part.bytes.clone())
    }

    /// Tells one graph and its weights from any other.
    pub fn model_digest(&self) -> Option<u128> {
        self.part(GRAPH).map(|part| part.checksum)
    }

    /// The size of the file.
    pub fn file_size(&self) -> u64 {
        self.placed().last().map_or(self.front_size(), |(at, part)| at + part.bytes.len() as u64)
    }

    /// Gives the file to `write`, piece by piece.
    pub fn write<E>(&self, mut write: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut front = MAGIC.to_vec();
        let is_rounded = self.parts.iter().any(|part| part.name.ends_with(ROUNDED));
        front.extend(if is_rounded { FORMAT_VERSION } else { 1 }.to_le_bytes());
        front.extend((self.parts.len() as u32).to_le_bytes());
        front.extend(self.file_size().to_le_bytes());
        for (offset, Part { name, bytes, checksum }) in self.placed() {
            front.extend(offset.to_le_bytes());
            front.extend((bytes.len() as u64).to_le_bytes());
            front.extend(checksum.to_le_bytes());
            front.extend((name.len() as u32).to_le_bytes());
            front.extend(name.bytes());
        }
        front.extend(digest(&front).to_le_bytes());
        write(&front)?;

        let mut end = front.len() as u64;
        for (offset, Part { bytes, .. }) in self.placed() {
            write(&[0; SECTION_ALIGNMENT][..(offset - end) as usize])?;
            write(bytes)?;
            bytes.release();
            end = offset + bytes.len() as u64;
        }
        Ok(())
    }

    pub(super) fn add(&mut self, name: String, bytes: &Bytes) {
        if self.part(&name).is_none() {
            self.insert(Part { name, bytes: bytes.clone(), checksum: bytes.digest() });
        }
    }

    fn insert(&mut self, part: Part) {
        if self.places.try_insert(part.name.clone(), self.parts.len()).is_ok() {
            self.parts.push(part);
        }
    }

    fn part(&self, name: &str) -> Option<&Part> {
        self.places.get(name).map(|&place| &self.parts[place])
    }

    /// Each part, after its offset in the file.
    fn placed(&self) -> impl Iterator<Item = (u64, &Part)> {
        self.parts.iter().scan(self.front_size(), |end, part| {
            let offset = end.next_multiple_of(SECTION_ALIGNMENT as u64);
            *end = offset + part.bytes.len() as u64;
            Some((offset, part))
        })
    }

    fn front_size(&self) -> u64 {
        let entries: usize = self.parts.iter().map(|part| ENTRY_BYTES + part.name.len()).sum();
        (HEADER_BYTES + entries + CHECKSUM_BYTES) as u64
    }
}
