//! Taking pointers from C, and keeping panics from it.

use std::{
    alloc::Layout,
    cell::Cell,
    ffi::{CStr, CString, OsStr, c_char, c_void},
    os::{
        fd::{BorrowedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    panic::{self, AssertUnwindSafe},
    path::Path,
    slice,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use pumice::{Bound, DType, Error, ErrorKind, Plane, Result, Runtime, Shape};
use pumice_core::{
    ensure, error,
    memory::{Address, Buffer},
    onnx,
    tensor::per_axis,
};

thread_local! {
    /// Where this thread's last panic was, and what it said.
    static PANIC: Cell<String> = const { Cell::new(String::new()) };
}

/// Why a call failed.
pub struct Failure {
    /// `None` for a panic.
    pub kind: Option<ErrorKind>,
    pub message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: Some(error.kind()), message: error.to_string() }
    }
}

/// Does `work`. A panic in it is printed nowhere, and comes back as a failure.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Failure> {
    let (mut work, mut result) = (Some(work), None);
    catch(&mut || work.take().map_or(Ok(()), |work| work().map(|it| result = Some(it))))?;
    Ok(result.expect("the work succeeded"))
}

/// Hundreds of functions share this, so it is not generic.
#[inline(never)]
fn catch(work: &mut dyn FnMut() -> Result<()>) -> Result<(), Failure> {
    // Nobody waits for the first caller, as with a `Once`: after a fork it may not be there.
    static HAS_HOOK: AtomicBool = AtomicBool::new(false);
    if !HAS_HOOK.load(Relaxed) && !HAS_HOOK.swap(true, Relaxed) {
        panic::set_hook(Box::new(|panic| _ = PANIC.try_with(|last| last.set(panic.to_string()))));
    }
    let outcome = panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        // A panic on a worker thread left its place there.
        let here = PANIC.try_with(Cell::take).ok().filter(|message| !message.is_empty());
        let cause = here.or_else(|| payload.downcast_ref::<String>().cloned());
        let cause = cause.as_deref().unwrap_or("a worker panicked");
        Failure { kind: None, message: format!("this is a bug in Pumice: {cause}") }
    });
    Ok(outcome??)
}

/// Drops what C gave back, in a call that cannot report a failure.
pub fn dispose<T>(object: T) {
    let work = || {
        drop(object);
        Ok(())
    };
    if let Err(failure) = contain(work) {
        log::error!("{}", failure.message);
    }
}

/// The argument called `name`, which must not be null.
pub fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| error!(BadInput, "{name} is null"))
}

/// # Safety
/// `start` is null, or points to a string that ends in a NUL and stays unchanged for `'a`.
pub unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the contract is the same.
    let path = unsafe { path(start, name) }?;
    path.to_str().ok_or_else(|| error!(BadInput, "{name} is not UTF-8"))
}

/// # Safety
/// As for [`text`].
pub unsafe fn path<'a>(start: *const c_char, name: &str) -> Result<&'a Path> {
    ensure!(!start.is_null(), BadInput, "{name} is null");
    // SAFETY: it is not null, so by the contract it is a string.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(start) }.to_bytes()).as_ref())
}

/// An empty array may be null.
///
/// # Safety
/// `start` is null, or points to `count` items that stay unchanged for `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(start, count, name)?;
    // SAFETY: what the check cannot see, the contract promises.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

/// # Safety
/// `start` is null, or points to `count` items that nothing else uses for `'a`.
pub unsafe fn array_mut<'a, T>(start: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(start, count, name)?;
    // SAFETY: what the check cannot see, the contract promises.
    Ok(unsafe { slice::from_raw_parts_mut(start, count) })
}

fn check_array<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    ensure!(!start.is_null(), BadInput, "{name} is null");
    ensure!(start.is_aligned(), BadInput, "{name} is misaligned");
    let fits = Layout::array::<T>(count).is_ok();
    ensure!(fits, BadInput, "{name} cannot have {count} items");
    Ok(())
}

/// Whose memory a pointer from C is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Host,
    Device,
}

/// The caller's `size` bytes at `start`, for a run on `runtime`. The driver is asked whether memory
/// that is said to be the GPU's really is.
///
/// # Safety
/// `start` is null, or the bytes stay allocated and are left alone while the result is used.
pub unsafe fn bound(
    runtime: &Runtime,
    memory: Memory,
    start: *mut c_void,
    size: usize,
) -> Result<Bound<'_>> {
    if size == 0 {
        return Ok(Bound::host(&mut []));
    }
    check_array(start.cast::<u8>(), size, "its data")?;
    // SAFETY: by the contract.
    unsafe {
        if memory == Memory::Device {
            runtime.import(start.addr(), size)?;
        }
        Ok(bound_again(runtime, memory, start, size))
    }
}

/// As [`bound`], without its checks.
///
/// # Safety
/// As for that, which has accepted these arguments.
pub unsafe fn bound_again(
    runtime: &Runtime,
    memory: Memory,
    start: *mut c_void,
    size: usize,
) -> Bound<'_> {
    let address = Address(start.expose_provenance());
    // SAFETY: by the contract.
    Bound::on(runtime.device(), unsafe { Buffer::from_raw(address, size, memory == Memory::Host) })
}

/// `text` for C, which would take a NUL within it for its end.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// The element type that ONNX, and so both C APIs, number `code`.
pub fn dtype(code: i32) -> Result<DType> {
    onnx::dtype_from_code(code.into()).map_err(|error| match error.kind() {
        ErrorKind::Unsupported => error,
        _ => error.with_kind(ErrorKind::BadInput),
    })
}

/// The item at `index` among some `things`.
pub fn item<'a, T>(items: &'a [T], index: usize, things: &str) -> Result<&'a T> {
    let missing =
        || error!(BadInput, "there are {} {things}, so none is number {index}", items.len());
    items.get(index).ok_or_else(missing)
}

/// The shape that signed `sizes` give.
pub fn shape(sizes: &[i64]) -> Result<Shape> {
    ensure!(sizes.iter().all(|&size| size >= 0), BadInput, "shape {sizes:?} has a negative size");
    Shape::new(&per_axis(sizes.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)))?)
}

/// A plane of a frame, by the number of its descriptor.
///
/// # Safety
///
/// Unless that is negative, it must stay open for `'a`.
pub unsafe fn plane<'a>(fd: RawFd, offset: u32, pitch: u32) -> Result<Plane<'a>> {
    ensure!(fd >= 0, BadInput, "{fd} is no file descriptor");
    // SAFETY: the caller's promise.
    Ok(Plane { fd: unsafe { BorrowedFd::borrow_raw(fd) }, offset, pitch })
}
