use alloc::string::ToString;
use core::{
    fmt,
    ops::{Deref, DerefMut},
};

use crate::{Error, Result, ensure, error};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 12;

/// One `T` for each axis of a tensor, without a heap.
pub type PerAxis<T> = heapless::Vec<T, MAX_RANK>;

/// Collects one item for each axis, refusing more than [`MAX_RANK`].
pub fn per_axis<T>(items: impl IntoIterator<Item = T>) -> Result<PerAxis<T>> {
    let mut axes = PerAxis::new();
    for item in items {
        ensure!(axes.push(item).is_ok(), Unsupported, "a tensor has more than {MAX_RANK} axes");
    }
    Ok(axes)
}

/// The position of an axis that may count from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(position)
        .ok()
        .filter(|&position| position < rank)
        .ok_or_else(|| error!(BadInput, "axis {axis} does not exist in a tensor of rank {rank}"))
}

const STRAY: &str = "is outside an axis of size";

/// How every device refuses an index that came from data.
pub fn stray_index(index: impl fmt::Display, size: impl fmt::Display) -> Error {
    error!(BadInput, "index {index} {STRAY} {size}")
}

/// Whether `error` is a [`stray_index`], wherever it is said to have happened.
pub fn is_stray_index(error: &Error) -> bool {
    error.to_string().contains(STRAY)
}

/// The size of each axis. The bytes of a dense tensor of this shape fit an `isize`, whatever its
/// element type. Shown as `1x3x224x224`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(PerAxis<usize>);

impl Shape {
    /// One axis, with nothing along it.
    pub const EMPTY_VECTOR: Self = Self(PerAxis::from_array([0]));

    /// Refuses a rank or a size that no tensor can have.
    pub fn new(sizes: &[usize]) -> Result<Self> {
        let shape = Self(per_axis(sizes.iter().copied())?);
        // Empty axes count as one, so that strides cannot overflow either.
        let bytes = sizes.iter().try_fold(size_of::<u64>(), |n, &size| n.checked_mul(size.max(1)));
        let fits = bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok());
        ensure!(fits, OutOfMemory, "a tensor of shape {shape} is too large to address");
        Ok(shape)
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.iter().product()
    }

    /// For sizes taken from shapes that were already checked.
    pub(super) fn from_checked(sizes: impl IntoIterator<Item = usize>) -> Self {
        Self(sizes.into_iter().collect())
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

/// For shrinking an axis. Growing one needs [`Shape::new`].
impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((first, rest)) = self.split_first() else { return f.write_str("scalar") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|size| write!(f, "x{size}"))
    }
}
