//! Tensors, in each of the ways that a file can store them.

use alloc::{collections::BTreeMap, vec::Vec};

use super::{
    types::{STRING, classify},
    wire::{Encoding, Message, NUMBER_CYCLES, Payload, entry, push},
};
use crate::{
    LoadOptions, Result, bail, ensure, error, heap,
    tensor::{Bytes, DType, Shape, Strings, Tensor, per_axis, zeroed_bytes},
};

/// A byte of a file decodes to at most one element.
const MAX_ELEMENT_SIZE: usize = size_of::<u64>();
/// The size from which a tensor is worth keeping apart from its graph.
const LARGE_TENSOR: usize = 1024;

/// Finds the files beside a model in which it keeps its weights.
pub trait ExternalData {
    /// The whole of the file at `location`. Called once for each location.
    ///
    /// The model chose `location`: the implementation must keep it inside the model's folder.
    fn open(&mut self, location: &str) -> Result<Bytes>;
}

impl<F: FnMut(&str) -> Result<Bytes>> ExternalData for F {
    fn open(&mut self, location: &str) -> Result<Bytes> {
        self(location)
    }
}

/// For a model that has no folder.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoExternalData;

impl ExternalData for NoExternalData {
    fn open(&mut self, location: &str) -> Result<Bytes> {
        bail!(
            InvalidModel,
            "its data is in the separate file `{location}`, which a model read from memory cannot \
             reach; load the model by its path, set `external_data_dir`, or save it as one file"
        )
    }
}

/// A tensor, or else what it is that a [`Tensor`] cannot hold.
pub(super) type Decoded = Result<Tensor, &'static str>;

/// Decodes the tensors of one file.
pub(super) struct TensorReader<'a, 'e> {
    file: &'a Bytes,
    external: &'e mut dyn ExternalData,
    opened: BTreeMap<&'a str, Bytes>,
    pub options: &'e LoadOptions<'e>,
    /// The size of the file, and of those that have been opened.
    pub file_bytes: usize,
    allocated: usize,
}

/// A `TensorProto`, but for its typed lists.
#[derive(Default)]
struct Header<'a> {
    name: &'a str,
    dims: Vec<i64>,
    code: i64,
    raw: &'a [u8],
    is_segment: bool,
    is_external: bool,
    location: &'a str,
    offset: &'a str,
    length: &'a str,
}

impl<'a, 'e> TensorReader<'a, 'e> {
    pub fn new(
        file: &'a Bytes,
        external: &'e mut dyn ExternalData,
        options: &'e LoadOptions<'e>,
    ) -> Self {
        let (opened, file_bytes) = (BTreeMap::new(), file.len());
        Self { file, external, opened, options, file_bytes, allocated: 0 }
    }

    /// The name and the contents of a `TensorProto`.
    pub fn dense(&mut self, message: Message<'a>) -> Result<(&'a str, Decoded)> {
        let header = Header::read(message)?;
        let name = header.name;
        ensure!(header.code > 0, InvalidModel, "tensor `{name}` has no element type");
        let decoded = match classify(header.code) {
            Ok(_) if header.is_segment => Err("a tensor stored in segments"),
            Ok(dtype) => Ok(self
                .contents(dtype, &header, message)
                .map_err(|error| error.at(format_args!("tensor `{name}`")))?),
            Err(what) => Err(what),
        };
        Ok((name, decoded))
    }

    /// The contents of a `TensorProto`, if they are strings.
    pub fn strings(&mut self, mut message: Message<'a>) -> Result<Option<Strings>> {
        let header = Header::read(message)?;
        if header.code != STRING || header.is_segment {
            return Ok(None);
        }
        let mut strings = Vec::new();
        while let Some((field, value)) = message.next_field()? {
            self.options.interrupt.spend(NUMBER_CYCLES)?;
            if field == 6 {
                push(&mut strings, value.bytes()?)?;
            }
        }
        let (name, shape, found) = (header.name, shape(&header.dims)?, strings.len());
        let is_whole = found == shape.count();
        ensure!(is_whole, InvalidModel, "tensor `{name}` of shape {shape} has {found} strings");
        Strings::new(&shape, strings).map(Some)
    }

    /// The name and the contents of a `SparseTensorProto`.
    pub fn sparse(&mut self, mut message: Message<'a>) -> Result<(&'a str, Decoded)> {
        let (mut values, mut indices, mut dims) = (None, None, Vec::new());
        while let Some((field, value)) = message.next_field()? {
            match field {
                1 => values = Some(self.dense(value.message()?)?),
                2 => indices = self.dense(value.message()?)?.1.ok(),
                3 => value.for_each_number(Encoding::Varint, |n| push(&mut dims, n as i64))?,
                _ => {}
            }
        }
        match values {
            Some((name, Ok(values))) => match self.scatter(&values, indices.as_ref(), &dims) {
                Ok(tensor) => Ok((name, Ok(tensor))),
                Err(error) => Err(error.at(format_args!("sparse tensor `{name}`"))),
            },
            Some(unsupported) => Ok(unsupported),
            None => bail!(InvalidModel, "a sparse tensor has no values"),
        }
    }

    /// What `raw_data` would hold for a `TensorProto`, if it is external or large.
    #[inline(never)]
    pub fn movable(&mut self, message: Message<'a>) -> Result<Option<Bytes>> {
        let header = Header::read(message)?;
        let (Ok(dtype), false) = (classify(header.code), header.is_segment) else {
            return Ok(None);
        };
        let stored = self.stored(dtype, &header, message)?;
        let least = if header.is_external { 1 } else { LARGE_TENSOR };
        Ok((stored.len() >= least).then_some(stored))
    }

    fn contents(&mut self, dtype: DType, header: &Header<'a>, all: Message<'a>) -> Result<Tensor> {
        let (shape, stored) = (shape(&header.dims)?, self.stored(dtype, header, all)?);
        let bytes = match dtype.bits() {
            8.. => stored,
            _ => self.unpack(dtype, &stored, shape.count())?,
        };
        Tensor::from_bytes(dtype, &shape, bytes)
    }

    fn stored(&mut self, dtype: DType, header: &Header<'a>, all: Message<'a>) -> Result<Bytes> {
        heap::ensure_room(0)?;
        let shape = shape(&header.dims)?;
        let length = stored_length(dtype, shape.count());
        let stored = if header.is_external && length > 0 {
            self.external_bytes(header, length)?
        } else if header.raw.is_empty() {
            self.listed_bytes(dtype, all)?
        } else {
            self.share(header.raw)
        };
        ensure!(
            stored.len() == length,
            InvalidModel,
            "{dtype} of shape {shape} takes {length} bytes, but the file has {}",
            stored.len()
        );
        // So each weight's memory can go once it is packed, whatever becomes of its neighbours.
        stored.detached()
    }

    fn external_bytes(&mut self, header: &Header<'a>, needed: usize) -> Result<Bytes> {
        let location = header.location;
        ensure!(!location.is_empty(), InvalidModel, "its data is external but has no location");
        let number = |key: &str, text: &str| match text {
            "" => Ok(0),
            _ => text.trim().parse::<usize>().map_err(|_| {
                error!(InvalidModel, "its {key} in `{location}` is `{text}`, which is out of range")
            }),
        };
        let offset = number("offset", header.offset)?;
        let length = match number("length", header.length)? {
            0 => needed,
            length => length,
        };
        if !self.opened.contains_key(location) {
            let file = self.external.open(location)?;
            self.file_bytes = self.file_bytes.saturating_add(file.len());
            self.opened.insert(location, file);
        }
        let file = &self.opened[location];
        offset.checked_add(length).and_then(|end| file.slice(offset..end)).ok_or_else(|| {
            error!(
                InvalidModel,
                "`{location}` is cut short or belongs to another model: it has {} bytes, and \
                 {length} are needed at offset {offset}",
                file.len()
            )
        })
    }

    /// What `raw_data` would hold, made from the typed list for `dtype`.
    fn listed_bytes(&mut self, dtype: DType, message: Message<'a>) -> Result<Bytes> {
        let (list, encoding) = match dtype {
            DType::F32 => (4, Encoding::Fixed32),
            DType::I64 => (7, Encoding::Varint),
            DType::F64 => (10, Encoding::Fixed64),
            DType::U32 | DType::U64 => (11, Encoding::Varint),
            _ => (5, Encoding::Varint),
        };
        let (mut fields, mut runs) = (message, Vec::new());
        while let Some((field, value)) = fields.next_field()? {
            if field == list {
                push(&mut runs, value)?;
            }
        }
        if let ([Payload::Delimited(packed)], DType::F32 | DType::F64) = (&*runs, dtype) {
            return Ok(self.share(packed));
        }
        let interrupt = self.options.interrupt;
        let for_each = |visit: &mut dyn FnMut(u64)| {
            runs.iter().try_for_each(|run| {
                run.for_each_number(encoding, |number| {
                    visit(number);
                    interrupt.spend(NUMBER_CYCLES)
                })
            })
        };
        let (size, mut count) = (dtype.size(), 0_usize);
        for_each(&mut |_| count += 1)?;
        let (mut bytes, mut filled) = (self.allocate(count.saturating_mul(size))?, 0);
        for_each(&mut |number| {
            let bits = if dtype == DType::Bool { u64::from(number != 0) } else { number };
            bytes[filled..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
            filled += size;
        })?;
        Ok(Bytes::new(bytes))
    }

    /// Gives a byte to each of `count` elements that are `packed` from the low bits up.
    fn unpack(&mut self, dtype: DType, packed: &Bytes, count: usize) -> Result<Bytes> {
        let (mut bytes, bits) = (self.allocate(count)?, dtype.bits() as usize);
        let (spare, is_signed) = (8 - bits, dtype.is_signed_integer());
        for (elements, byte) in bytes.chunks_mut(8 / bits).zip(packed.iter()) {
            self.options.interrupt.spend(NUMBER_CYCLES)?;
            for (index, element) in elements.iter_mut().enumerate() {
                let top = byte << (spare - index * bits);
                *element = if is_signed { (top as i8 >> spare) as u8 } else { top >> spare };
            }
        }
        packed.release();
        Ok(Bytes::new(bytes))
    }

    /// Zeros, with `values` at `indices`: one row-major position for each, or one coordinate row.
    fn scatter(
        &mut self,
        values: &Tensor,
        indices: Option<&Tensor>,
        dims: &[i64],
    ) -> Result<Tensor> {
        let (shape, count, size) = (shape(dims)?, values.shape().count(), values.dtype().size());
        let mut bytes = self.allocate(shape.count() * size)?;
        if count > 0 {
            let Some(indices) = indices.filter(|indices| indices.dtype().is_integer()) else {
                bail!(InvalidModel, "it has no integer indices")
            };
            let listed = indices.shape();
            let bounds = match **listed {
                [rows] if rows == count => &[shape.count()][..],
                [rows, rank] if rows == count && rank == shape.len() => &shape[..],
                _ => bail!(InvalidModel, "{count} values have indices of shape {listed}"),
            };
            for (row, value) in values.bytes().chunks_exact(size).enumerate() {
                self.options.interrupt.spend(NUMBER_CYCLES * bounds.len())?;
                let mut position = 0;
                for (axis, &bound) in bounds.iter().enumerate() {
                    let index = indices.at(row * bounds.len() + axis).to_i64();
                    let inside = usize::try_from(index).is_ok_and(|index| index < bound);
                    ensure!(inside, InvalidModel, "index {index} is outside shape {shape}");
                    position = position * bound + index as usize;
                }
                bytes[position * size..][..size].copy_from_slice(value);
            }
        }
        Tensor::from_bytes(values.dtype(), &shape, Bytes::new(bytes))
    }

    /// `part` of the file, without a copy.
    fn share(&self, part: &'a [u8]) -> Bytes {
        let start = part.as_ptr().addr() - self.file.as_ptr().addr();
        self.file.slice(start..start + part.len()).expect("fields lie within their file")
    }

    fn allocate(&mut self, length: usize) -> Result<Vec<u8>> {
        self.allocated = self.allocated.saturating_add(length);
        let accounted_for = self.file_bytes.saturating_mul(MAX_ELEMENT_SIZE);
        self.options.limits.check_unpacked("it", self.allocated.saturating_sub(accounted_for))?;
        zeroed_bytes(length)
    }
}

impl<'a> Header<'a> {
    fn read(mut message: Message<'a>) -> Result<Self> {
        let mut header = Self::default();
        while let Some((field, value)) = message.next_field()? {
            match field {
                1 => {
                    value.for_each_number(Encoding::Varint, |n| push(&mut header.dims, n as i64))?
                }
                2 => header.code = value.int()?,
                3 => header.is_segment = true,
                8 => header.name = value.name()?,
                9 => header.raw = value.bytes()?,
                13 => {
                    let (key, value) = entry(value)?;
                    match key.bytes()? {
                        b"location" => header.location = value.name()?,
                        b"offset" => header.offset = value.name()?,
                        b"length" => header.length = value.name()?,
                        _ => {}
                    }
                }
                14 => header.is_external = value.int()? == 1,
                _ => {}
            }
        }
        Ok(header)
    }
}

fn shape(dims: &[i64]) -> Result<Shape> {
    if let Some(dim) = dims.iter().find(|&&dim| usize::try_from(dim).is_err()) {
        bail!(InvalidModel, "an axis cannot have size {dim}");
    }
    Shape::new(&per_axis(dims.iter().map(|&dim| dim as usize))?)
}

/// The bytes that a file takes for the `count` elements of a [`Shape`].
fn stored_length(dtype: DType, count: usize) -> usize {
    match dtype.bits() {
        8.. => count * dtype.size(),
        bits => count.div_ceil(8 / bits as usize),
    }
}
