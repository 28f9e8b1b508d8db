use alloc::string::String;
use core::{fmt, num::NonZeroU32};

/// The result of everything in Pumice that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What went wrong, for callers that react to the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bytes are not a well-formed model.
    InvalidModel,
    /// The model is well formed but uses something that Pumice does not implement.
    Unsupported,
    /// An input has the wrong name, type, shape or contents.
    BadInput,
    /// An option has an unknown key or an unusable value.
    BadOption,
    /// The memory limit, or the memory itself, ran out. The model stays usable.
    OutOfMemory,
    /// A file could not be read or written.
    Io,
    /// The device that was asked for, or a library that it needs, is not there.
    DeviceUnavailable,
    /// The device refused a compile, a launch or a copy, and still works.
    DeviceFailed,
    /// The device stopped working, and nothing more can run on it.
    DeviceLost,
    /// The run or the load passed its deadline.
    Deadline,
    /// The caller stopped the run or the load.
    Cancelled,
    /// A model or an input asks for more than one of the [`Limits`](crate::Limits) allows.
    OverLimit,
}

/// A cause, and a message that names the node or tensor, what was expected and what was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// One more than the number of a step that the message has yet to name.
    step: Option<NonZeroU32>,
}

impl Error {
    /// An error of `kind`. The message starts in lower case and has no final full stop.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), step: None }
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the error happened, in front of what happened. One that is [of an earlier
    /// step](Self::in_step) was only noticed there, and stays as it is.
    #[cold]
    pub fn at(self, place: impl fmt::Display) -> Self {
        if self.step.is_some() {
            return self;
        }
        Self::formatted(self.kind, format_args!("{place}: {}", self.message))
    }

    /// Says which [`Buffers::step`](crate::device::Buffers::step) failed, for a device that finds out
    /// after the launch has returned. The context then names its node.
    pub fn in_step(self, step: u32) -> Self {
        Self { step: NonZeroU32::MIN.checked_add(step), ..self }
    }

    pub(crate) fn take_step(&mut self) -> Option<usize> {
        self.step.take().map(|after| after.get() as usize - 1)
    }

    /// The same message under another cause.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    #[doc(hidden)]
    #[cold]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments) -> Self {
        let mut written = Message(String::new());
        let _ = fmt::write(&mut written, message);
        Self::new(kind, written.0)
    }
}

/// A message being written. It may quote names of any length from a file, and may be about a heap
/// that is full, so it takes only what there is room for.
struct Message(String);

impl fmt::Write for Message {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        const LONGEST: usize = 64 << 10;
        // A long name leaves room for what is said of it.
        let room = (LONGEST - self.0.len()) / 2;
        let piece = &piece[..piece.floor_char_boundary(room)];
        self.0.try_reserve(piece.len()).map_err(|_| fmt::Error)?;
        self.0.push_str(piece);
        Ok(())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for Error {}

/// Builds an [`Error`] from the name of an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::formatted($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns early with an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($error)+),
        }
    };
}
