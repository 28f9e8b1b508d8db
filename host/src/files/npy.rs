//! NumPy's `.npy` format, versions 1 to 3: a header that is a Python dictionary, then the elements.
//!
//! Not `npyz`, which allocates whatever length a header claims, and refuses Python 2's files.

use pumice_core::{
    Result, bail,
    composite::Value,
    ensure, error,
    tensor::{Bytes, DType, Layout, Order, Shape, Strings, Tensor, zeroed_bytes},
};

const MAGIC: &[u8] = b"\x93NUMPY";
const HEADER_ALIGNMENT: usize = 64;

/// The types that NumPy has, and its codes for them.
const TYPES: [(&str, DType); 12] = [
    ("f8", DType::F64),
    ("f4", DType::F32),
    ("f2", DType::F16),
    ("i8", DType::I64),
    ("i4", DType::I32),
    ("i2", DType::I16),
    ("i1", DType::I8),
    ("u8", DType::U64),
    ("u4", DType::U32),
    ("u2", DType::U16),
    ("u1", DType::U8),
    ("b1", DType::Bool),
];

/// What a header says of each element.
enum ElementCode {
    Number(DType),
    /// So many code points (`U`) or bytes (`S`), filled up with zeros.
    Text {
        unit: DType,
        width: usize,
    },
}

/// What can be saved: a [`Tensor`], or a [`Value`] that is a tensor of numbers or of strings.
pub trait Array {
    /// The two parts of its `.npy` file.
    fn header_and_elements(&self) -> Result<(Vec<u8>, Bytes)>;
}

/// The row-major tensor of numbers or strings in a `.npy` file, whatever its order of axes and bytes.
pub fn decode_npy(file: &Bytes) -> Result<Value> {
    let (header, start) = split_header(file)?;
    let damaged = || error!(BadInput, "the .npy header is damaged: `{}`", header.trim());
    let descr = value_of(&header, "descr").ok_or_else(damaged)?;
    let (code, is_big_endian) = element_type(descr)?;
    let shape = Shape::new(&value_of(&header, "shape").and_then(sizes).ok_or_else(damaged)?)?;
    let order = match value_of(&header, "fortran_order") {
        Some(value) if value.starts_with("True") => Order((0..shape.len()).rev().collect()),
        Some(value) if value.starts_with("False") => Order::row_major(shape.len()),
        _ => return Err(damaged()),
    };

    let (dtype, width, name) = match code {
        ElementCode::Number(dtype) => (dtype, 1, dtype.to_string()),
        ElementCode::Text { unit, width } => (unit, width, "text".into()),
    };
    let length = (shape.count() * dtype.size()).saturating_mul(width);
    let found = file.len() - start;
    let mut data = file.slice(start..start.saturating_add(length)).ok_or_else(|| {
        error!(BadInput, "the file is cut short: {name} {shape} takes {length} bytes, not {found}")
    })?;
    if is_big_endian {
        let mut swapped = zeroed_bytes(length)?;
        swapped.copy_from_slice(&data);
        swapped.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        data = Bytes::new(swapped);
    }
    let arranged = |stored: &Tensor| {
        stored.view(Layout::ordered(stored.dtype(), shape.clone(), &order)).to_aligned()
    };
    if let ElementCode::Number(_) = code {
        return arranged(&Tensor::from_bytes(dtype, &shape, data)?).map(Value::Tensor);
    }
    let [spans, text] = decode_text(&data, &shape, dtype, width)?.parts()?;
    Strings::from_parts(&arranged(&spans)?, &text).map(Value::Strings)
}

/// The strings of `width` little-endian `unit`s each, in the order in which they are stored.
fn decode_text(data: &[u8], shape: &Shape, unit: DType, width: usize) -> Result<Strings> {
    let rows = data.chunks_exact(width.saturating_mul(unit.size()));
    if unit == DType::U8 {
        return Strings::new(shape, rows.map(without_padding));
    }
    let character = |bytes: &[u8; 4]| char::from_u32(u32::from_le_bytes(*bytes));
    let is_unicode = data.as_chunks().0.iter().all(|bytes| character(bytes).is_some());
    ensure!(is_unicode, BadInput, "the array's text is not Unicode");
    let string = |row: &[u8]| -> String {
        without_padding(row.as_chunks().0).iter().filter_map(character).collect()
    };
    Strings::new(shape, rows.map(string))
}

fn without_padding<T: Default + PartialEq>(row: &[T]) -> &[T] {
    &row[..row.iter().rposition(|unit| *unit != T::default()).map_or(0, |last| last + 1)]
}

/// The `.npy` file of `array`, which is a [`Tensor`], or a [`Value`] of numbers or strings. A type
/// that NumPy lacks is widened without loss, with a note.
pub fn encode_npy(array: &impl Array) -> Result<Vec<u8>> {
    let (header, elements) = array.header_and_elements()?;
    let mut file = room_for(header.len() + elements.len())?;
    file.extend_from_slice(&header);
    file.extend_from_slice(&elements);
    Ok(file)
}

/// An empty buffer that takes a file of `length` bytes without growing.
pub(super) fn room_for(length: usize) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let is_reserved = file.try_reserve_exact(length).is_ok();
    ensure!(is_reserved, OutOfMemory, "the heap has no room for a file of {length} bytes");
    Ok(file)
}

impl Array for Tensor {
    fn header_and_elements(&self) -> Result<(Vec<u8>, Bytes)> {
        let dtype = self.dtype();
        let Some(code) = numpy_code(dtype) else {
            let wider = if dtype.is_float() { DType::F32 } else { DType::I8 };
            log::info!("NumPy has no {dtype}, so it is saved as {wider}");
            return cast(self, wider)?.header_and_elements();
        };
        let byte_order = if dtype.size() == 1 { '|' } else { '<' };
        Ok((header(&format!("{byte_order}{code}"), self.shape()), self.to_dense()?.bytes().clone()))
    }
}

impl Array for Value {
    fn header_and_elements(&self) -> Result<(Vec<u8>, Bytes)> {
        match self {
            Self::Tensor(tensor) => tensor.header_and_elements(),
            Self::Strings(strings) => encode_text(strings),
            _ => bail!(BadInput, "a NumPy array holds only a tensor"),
        }
    }
}

/// As code points, or as bytes if a string is not UTF-8.
fn encode_text(strings: &Strings) -> Result<(Vec<u8>, Bytes)> {
    let characters = strings.iter().try_fold(1, |most: usize, string| {
        Some(most.max(str::from_utf8(string).ok()?.chars().count()))
    });
    let bytes = strings.iter().map(<[u8]>::len).fold(1, usize::max);
    let (descr, row_bytes) = match characters {
        Some(width) => (format!("<U{width}"), width.saturating_mul(4)),
        None => (format!("|S{bytes}"), bytes),
    };
    let mut elements = zeroed_bytes(strings.shape().count().saturating_mul(row_bytes))?;
    for (row, string) in elements.chunks_exact_mut(row_bytes).zip(strings.iter()) {
        match characters.and(str::from_utf8(string).ok()) {
            Some(text) => (row.as_chunks_mut().0.iter_mut().zip(text.chars()))
                .for_each(|(unit, character)| *unit = u32::from(character).to_le_bytes()),
            None => row[..string.len()].copy_from_slice(string),
        }
    }
    Ok((header(&descr, strings.shape()), Bytes::new(elements)))
}

fn header(descr: &str, shape: &Shape) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let preamble = MAGIC.len() + 4;
    let length = (preamble + header.len() + 1).next_multiple_of(HEADER_ALIGNMENT) - preamble;
    let header = format!("{header:width$}\n", width = length - 1);
    let (version, length) = ([1, 0], (length as u16).to_le_bytes());
    [MAGIC, &version, &length, header.as_bytes()].concat()
}

pub(super) fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let tensor = tensor.to_dense()?;
    let values = (0..tensor.shape().count()).map(|position| tensor.at(position));
    Tensor::from_scalars(dtype, tensor.shape(), values)
}

pub(super) fn numpy_code(dtype: DType) -> Option<&'static str> {
    TYPES.iter().find(|known| known.1 == dtype).map(|known| known.0)
}

/// The header's text, and where the elements start.
fn split_header(file: &[u8]) -> Result<(String, usize)> {
    let cut_short = || error!(BadInput, "the file is cut short within its .npy header");
    let (length, rest) = match file.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u16::from_le_bytes([*a, *b]).into(), rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        Some([version @ (0 | 4..), ..]) => bail!(BadInput, ".npy version {version} is unknown"),
        Some(_) => return Err(cut_short()),
        None => bail!(BadInput, "not a .npy file"),
    };
    let header = rest.get(..length as usize).ok_or_else(cut_short)?;
    let start = file.len() - rest.len() + header.len();
    Ok((String::from_utf8_lossy(header).replace('"', "'"), start))
}

/// The rest of the header from the value of `key`.
fn value_of<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    Some(header.split_once(&format!("'{key}'"))?.1.trim_start().strip_prefix(':')?.trim_start())
}

/// The numbers of a tuple. Python 2 wrote them as `3L`.
fn sizes(value: &str) -> Option<Vec<usize>> {
    let items = value.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    items.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
}

/// The type, and whether it is big-endian.
fn element_type(value: &str) -> Result<(ElementCode, bool)> {
    ensure!(value.starts_with('\''), BadInput, "the array holds records, not plain numbers");
    let descr = value.split('\'').nth(1).unwrap_or_default();
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    if let Some(&(_, dtype)) = TYPES.iter().find(|known| known.0 == code) {
        return Ok((ElementCode::Number(dtype), descr.starts_with('>')));
    }
    let text = |letter: char, unit: DType| {
        let width = code.strip_prefix(letter)?.parse().ok().filter(|&width| width > 0)?;
        Some(ElementCode::Text { unit, width })
    };
    if let Some(text) = text('U', DType::U32).or_else(|| text('S', DType::U8)) {
        return Ok((text, descr.starts_with('>')));
    }
    let what = match code.chars().next() {
        Some('O') => "pickled Python objects",
        Some('c') => "complex numbers",
        _ => "a type that no model takes",
    };
    bail!(BadInput, "the array holds {what} (`{descr}`); save it as plain numbers, or as `str`")
}
