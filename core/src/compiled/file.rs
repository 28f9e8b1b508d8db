//! Reading a compiled model.

use alloc::{
    collections::BTreeMap,
    string::{String, ToString},
    sync::Arc,
    vec::Vec,
};
use core::{
    fmt,
    ops::Range,
    str,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    ARTEFACT, CHECKSUM_BYTES, FORMAT_VERSION, FileContents, GRAPH, HEADER_BYTES, Key, Kind, MAGIC,
    OPTION, ROUNDED, SECTION_ALIGNMENT, SECTION_BYTES, TENSOR, rounded, section::Section,
    section_name,
};
use crate::{
    Error, Interrupt, Result, ensure, error, heap,
    model::Model,
    onnx::ExternalData,
    tensor::{Bytes, digest},
};

/// Gives the bytes of a range of the file. They may be read on demand.
type Fetch = dyn Fn(Range<usize>) -> Result<Bytes> + Send + Sync;

/// A compiled model whose directory has been checked. Clones share the file.
///
/// A section is fetched each time that it is asked for, and goes with its last user, unless it has
/// been preloaded.
#[derive(Clone)]
pub struct CompiledFile {
    directory: Arc<BTreeMap<String, DirectoryEntry>>,
    /// By offset.
    preloaded: Arc<BTreeMap<usize, Arc<Section>>>,
    fetch: Arc<Fetch>,
}

/// Where a section is, and what is known of it.
struct DirectoryEntry {
    range: Range<usize>,
    checksum: u128,
    is_damaged: Arc<AtomicBool>,
}

impl CompiledFile {
    /// Whether `bytes` start as a compiled model does.
    pub fn is_compiled(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// Reads the header and the directory, and no section.
    pub fn read(bytes: &Bytes) -> Result<Self> {
        let (size, bytes) = (bytes.len(), bytes.clone());
        Self::read_with(size, move |range| {
            bytes.slice(range).expect("it is within the file").detached()
        })
    }

    /// As [`Self::read`], of a file of `size` bytes whose parts `fetch` gives. That file may change:
    /// whatever is not of the version that the directory describes counts as damaged.
    pub fn read_with(
        size: usize,
        fetch: impl Fn(Range<usize>) -> Result<Bytes> + Send + Sync + 'static,
    ) -> Result<Self> {
        // The directory ends before the first section, whose offset it starts with.
        let start = fetch(0..size.min(HEADER_BYTES + CHECKSUM_BYTES))?;
        let first_offset = Cursor { file: &start, position: HEADER_BYTES.min(start.len()) }.size();
        let bytes = &fetch(0..first_offset.unwrap_or(0).clamp(start.len(), size))?;

        ensure!(Self::is_compiled(bytes), InvalidModel, "not a compiled Pumice model");
        let mut cursor = Cursor { file: bytes, position: MAGIC.len() };
        let version = u32::from_le_bytes(cursor.array()?);
        ensure!(
            version <= FORMAT_VERSION,
            Unsupported,
            "the compiled model has format version {version}, and this release reads up to \
             {FORMAT_VERSION}; update Pumice, or compile the model with this release"
        );
        let count = u32::from_le_bytes(cursor.array()?);
        let length = cursor.size()?;
        ensure!(
            length <= size,
            InvalidModel,
            "the compiled model is cut short: it has {size} of its {length} bytes"
        );

        // No entry is believed, and nothing is allocated, until the checksum has been seen.
        let mut directory = cursor;
        (0..count).try_for_each(|_| cursor.entry().map(drop))?;
        let is_sound = digest(&bytes[..cursor.position]) == u128::from_le_bytes(cursor.array()?);
        ensure!(is_sound && version > 0, InvalidModel, "{}", damaged("its directory"));

        let bookkeeping = (count as usize).saturating_mul(SECTION_BYTES);
        heap::ensure_room(bookkeeping.saturating_add(cursor.position))?;
        let (mut places, mut end) = (BTreeMap::new(), cursor.position);
        for _ in 0..count {
            let (name, range, checksum) = directory.entry()?;
            let is_in_order = range.start >= end && range.start.is_multiple_of(SECTION_ALIGNMENT);
            end = range.end;
            let place = DirectoryEntry { range, checksum, is_damaged: Arc::default() };
            let insert = |name: &str| places.insert(name.into(), place).is_none();
            let is_new = is_in_order && end <= length && str::from_utf8(name).is_ok_and(insert);
            let name = name.escape_ascii();
            ensure!(is_new, InvalidModel, "section `{name}` is misplaced, misnamed or repeated");
        }
        Ok(Self { directory: places.into(), preloaded: Arc::default(), fetch: Arc::new(fetch) })
    }

    /// Takes the graph, its tensors and its options into memory.
    pub fn preload_model(&mut self, interrupt: &Interrupt) -> Result<()> {
        let is_durable =
            |name: &str| name == GRAPH || name.starts_with(TENSOR) || name.starts_with(OPTION);
        self.preload(is_durable, interrupt)
    }

    /// Takes into memory this release's artefacts, but for the packed weights. Those are large, and
    /// the only ones that can be built again anywhere.
    pub fn preload_kernels(&mut self, interrupt: &Interrupt) -> Result<()> {
        let weights = Kind::Weights.to_string();
        let is_wanted = |name: &str| {
            let [release, kind, _] = describe(name);
            name.starts_with(ARTEFACT) && release == env!("CARGO_PKG_VERSION") && kind != weights
        };
        self.preload(is_wanted, interrupt)
    }

    /// The same file with no tensor preloaded, so that it keeps none of them in memory.
    pub fn without_tensors(&self) -> Self {
        let mut file = self.clone();
        for (_, place) in self.under(TENSOR).filter(|(_, place)| !place.range.is_empty()) {
            Arc::make_mut(&mut file.preloaded).remove(&place.range.start);
        }
        file
    }

    /// The model, with every tensor checked, and before its [`Self::options`] are applied.
    pub fn model(&self) -> Result<Model> {
        self.durable_contents(&Interrupt::default())?;
        self.decode(&Interrupt::default(), Model::load)
    }

    /// Gives the ONNX model and its tensors to `decode`, which may be [`Model::load`].
    ///
    /// A tensor is checked only when it is first read, so that one whose packed form is used costs
    /// nothing. The caller must therefore call [`Self::check`] after preparing the result.
    pub fn decode<T>(
        &self,
        interrupt: &Interrupt,
        decode: impl FnOnce(&Bytes, &mut dyn ExternalData) -> Result<T>,
    ) -> Result<T> {
        let graph = self.checked(GRAPH, interrupt)?;
        let graph = graph.ok_or_else(|| error!(InvalidModel, "the compiled model has no graph"))?;
        let decoded = decode(&graph, &mut Tensors { file: self, widened: BTreeMap::new() });
        self.check().and(decoded)
    }

    /// Fails if any tensor that has been read so far was damaged.
    pub fn check(&self) -> Result<()> {
        let damage = self.under(TENSOR).find(|(_, place)| place.is_damaged.load(Relaxed));
        damage.map_or(Ok(()), |(name, _)| Err(damaged_section(name)))
    }

    /// The keys and values of the options that shape the graph.
    pub fn options(&self) -> Result<Vec<(&str, String)>> {
        let mut options = Vec::new();
        for (name, _) in self.under(OPTION) {
            let value = self.checked(name, &Interrupt::default())?;
            let value = value.map(|value| String::from_utf8_lossy(&value).into());
            options.extend(value.map(|value| (&name[OPTION.len()..], value)));
        }
        Ok(options)
    }

    /// The artefact of this release that has `key`, or an error if it is damaged.
    pub fn artefact(&self, key: &Key, interrupt: &Interrupt) -> Result<Option<Bytes>> {
        self.checked(&section_name(key), interrupt)
    }

    /// The release, the kind and the target of each artefact.
    pub fn artefacts(&self) -> impl Iterator<Item = [&str; 3]> {
        self.under(ARTEFACT).map(|(name, _)| describe(name))
    }

    /// The graph and its tensors, all checked, to start another file with.
    pub fn durable_contents(&self, interrupt: &Interrupt) -> Result<FileContents> {
        let graph = self.directory.get_key_value(GRAPH);
        let mut places: Vec<_> = graph.into_iter().chain(self.under(TENSOR)).collect();
        places.sort_by_key(|(_, place)| place.range.start);
        let mut contents = FileContents::default();
        for (name, _) in places {
            let checked = self.checked(name, interrupt)?;
            checked.iter().for_each(|bytes| contents.add(name.clone(), bytes));
        }
        Ok(contents)
    }

    /// Tells one graph and its weights from any other, as [`FileContents::model_digest`] does.
    pub fn model_digest(&self) -> Option<u128> {
        self.directory.get(GRAPH).map(|place| place.checksum)
    }

    fn under(&self, prefix: &'static str) -> impl Iterator<Item = (&String, &DirectoryEntry)> {
        self.directory.iter().filter(move |(name, _)| name.starts_with(prefix))
    }

    fn preload(&mut self, is_wanted: impl Fn(&str) -> bool, interrupt: &Interrupt) -> Result<()> {
        // An empty section has nothing to read, and may share its offset with the next.
        for (name, place) in self.directory.iter().filter(|(_, place)| !place.range.is_empty()) {
            if is_wanted(name) {
                let section = self.section(place)?;
                section.preload(interrupt)?;
                Arc::make_mut(&mut self.preloaded).insert(place.range.start, section);
            }
        }
        Ok(())
    }

    fn section(&self, entry: &DirectoryEntry) -> Result<Arc<Section>> {
        let DirectoryEntry { range, checksum, is_damaged } = entry;
        heap::ensure_room(0)?;
        match self.preloaded.get(&range.start).filter(|_| !range.is_empty()) {
            Some(section) => Ok(section.clone()),
            None => Ok(Section::new((self.fetch)(range.clone())?, *checksum, is_damaged.clone())),
        }
    }

    fn checked(&self, name: &str, interrupt: &Interrupt) -> Result<Option<Bytes>> {
        let Some(place) = self.directory.get(name) else { return Ok(None) };
        let bytes = Bytes::new(self.section(place)?);
        bytes.load(interrupt)?;
        if place.is_damaged.load(Relaxed) { Err(damaged_section(name)) } else { Ok(Some(bytes)) }
    }
}

impl fmt::Debug for CompiledFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.directory.keys()).finish()
    }
}

/// The release, the kind and the target in the name of an artefact's section.
fn describe(name: &str) -> [&str; 3] {
    let mut parts = name.split('/').skip(1);
    [(); 3].map(|()| parts.next().unwrap_or_default())
}

/// The graph's external data, which is the file's own tensor sections and nothing else.
struct Tensors<'a> {
    file: &'a CompiledFile,
    /// The rounded ones, by offset.
    widened: BTreeMap<usize, Bytes>,
}

impl ExternalData for Tensors<'_> {
    fn open(&mut self, location: &str) -> Result<Bytes> {
        let place = self.file.directory.get(location).filter(|_| location.starts_with(TENSOR));
        let missing = || error!(InvalidModel, "the compiled model has no section `{location}`");
        let place = place.ok_or_else(missing)?;
        if let Some(floats) = self.widened.get(&place.range.start) {
            return Ok(floats.clone());
        }
        let section = Bytes::new(self.file.section(place)?);
        if !location.ends_with(ROUNDED) {
            return Ok(section);
        }
        let floats = rounded::decode(&section)?;
        section.release();
        Ok(self.widened.entry(place.range.start).or_insert(floats).clone())
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    file: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    /// A section's name, range and checksum.
    fn entry(&mut self) -> Result<(&'a [u8], Range<usize>, u128)> {
        let (offset, size) = (self.size()?, self.size()?);
        let checksum = u128::from_le_bytes(self.array()?);
        let name_length = u32::from_le_bytes(self.array()?);
        Ok((self.take(name_length as usize)?, offset..offset.saturating_add(size), checksum))
    }

    /// A size that this machine cannot address is past the end of any file.
    fn size(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.array()?).try_into().unwrap_or(usize::MAX))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| core::array::from_fn(|index| bytes[index]))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let taken = self.file[self.position..].get(..length).ok_or_else(|| {
            error!(InvalidModel, "the compiled model is cut short or damaged within its directory")
        })?;
        self.position += length;
        Ok(taken)
    }
}

fn damaged_section(name: &str) -> Error {
    damaged(format_args!("section `{name}`"))
}

fn damaged(part: impl fmt::Display) -> Error {
    error!(
        InvalidModel,
        "the compiled model is damaged, or changed while it was read: {part} fails its checksum"
    )
}
