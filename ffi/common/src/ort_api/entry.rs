//! Makes an entry of the table from a plain function.
//!
//! The function takes references where the C API has pointers, and returns a [`Result`] if it can
//! fail. The compiler holds each of its parameters against the entry's declaration in `ort-sys`.

use std::{
    ffi::{c_char, c_int},
    mem::transmute_copy,
    path::Path,
    ptr::{self, NonNull},
};

use ort_sys::*;
use pumice::{Error, Result};
use pumice_core::error;

use crate::{
    boundary::{self, contain},
    ort::Status,
};

/// What one of ONNX Runtime's opaque types really is. The caller owns it as a `Box`.
pub trait Handle: Sized + 'static {
    type Opaque;

    fn into_raw(self) -> *mut Self::Opaque {
        Box::into_raw(Box::new(self)).cast()
    }

    /// For the caller to borrow.
    fn as_raw(&self) -> *const Self::Opaque {
        ptr::from_ref(self).cast()
    }
}

/// The body of each `Release` entry.
pub fn release<H: Handle>(_handle: Option<Box<H>>) {}

/// Where a result goes.
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    pub fn set(self, value: T) -> Result<()> {
        // SAFETY: only an entry's argument becomes an `Out`, and the caller made room there.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// Sets an enum of the C API to a number that the caller once gave for it.
    pub fn set_code(self, code: c_int) -> Result<()> {
        const { assert!(size_of::<T>() == size_of::<c_int>()) };
        Out(self.0.cast()).set(code)
    }
}

impl<O> Out<*mut O> {
    pub fn give(self, handle: impl Handle<Opaque = O>) -> Result<()> {
        self.set(handle.into_raw())
    }

    /// The same, holding null until it is set.
    pub fn cleared(self) -> Self {
        _ = Self(self.0).set(ptr::null_mut());
        self
    }
}

/// A parameter's Rust type, for one that the C API declares as `Declared`.
pub trait Argument<Declared>: Sized {
    /// What really arrives. It is passed just as `Declared` is.
    type Passed;

    /// # Safety
    /// `passed` is null or is what the C API asks for, and the result is not kept after the call.
    unsafe fn receive(passed: Self::Passed) -> Result<Self>;
}

#[cold]
fn numbered(error: Error, position: u8) -> Error {
    error.at(format_args!("argument {position}"))
}

#[cold]
fn null() -> Error {
    error!(BadInput, "it is null")
}

/// Implements [`Argument`] for each `[generics] Rust type: declared type as passed type => how`.
macro_rules! arguments {
    ($([$($generics:tt)*] $rust:ty: $declared:ty as $passed:ty => $receive:expr;)*) => {$(
        impl<$($generics)*> Argument<$declared> for $rust {
            type Passed = $passed;

            #[allow(unused_unsafe, clippy::redundant_closure_call)]
            unsafe fn receive(passed: $passed) -> Result<Self> {
                // SAFETY: by the contract, a handle came from `Handle`, and a string ends in a NUL.
                unsafe { ($receive)(passed) }
            }
        }
    )*};
}

arguments! {
    [T: Copy] T: T as T => Ok;
    [T] Out<T>: *mut T as *mut T => |at| NonNull::new(at).map(Out).ok_or_else(null);
    [] &str: *const c_char as *const c_char => |at| boundary::text(at, "it");
    [] &Path: *const c_char as *const c_char => |at| boundary::path(at, "it");
    [H: Handle] &H: *const H::Opaque as *const H => |at: *const H| at.as_ref().ok_or_else(null);
    [H: Handle] &H: *mut H::Opaque as *const H => |at: *const H| at.as_ref().ok_or_else(null);
    [H: Handle] &mut H: *mut H::Opaque as *mut H => |at: *mut H| at.as_mut().ok_or_else(null);
    [H: Handle] Option<&H>: *const H::Opaque as *const H => |at: *const H| Ok(at.as_ref());
    [H: Handle] Option<Box<H>>: *mut H::Opaque as Option<Box<H>> => Ok;
    // C may pass any number for an enum, which Rust may not take as one, and null for a function.
    [] c_int: ExecutionMode as c_int => Ok;
    [] c_int: GraphOptimizationLevel as c_int => Ok;
    [] c_int: ONNXTensorElementDataType as c_int => Ok;
    [] c_int: ONNXType as c_int => Ok;
    [] c_int: OrtDeviceMemoryType as c_int => Ok;
    [] c_int: OrtExecutionProviderDevicePolicy as c_int => Ok;
    [] c_int: OrtMemoryInfoDeviceType as c_int => Ok;
    [] c_int: OrtAllocatorType as c_int => Ok;
    [] c_int: OrtLanguageProjection as c_int => Ok;
    [] c_int: OrtLoggingLevel as c_int => Ok;
    [] c_int: OrtMemType as c_int => Ok;
    [] Option<OrtLoggingFunction>: OrtLoggingFunction as Option<OrtLoggingFunction> => Ok;
}

/// What an entry returns.
pub trait Reply: Sized {
    /// What its function returns when all is well.
    type Value;

    fn success(value: Self::Value) -> Self;

    fn failure(failure: Status) -> Self;
}

/// Implements [`Reply`] for types that cannot carry a failure, which then goes to the log.
macro_rules! plain_replies {
    ($([$($generics:tt)*] $reply:ty => $fallback:expr;)*) => {$(
        impl<$($generics)*> Reply for $reply {
            type Value = Self;

            fn success(value: Self) -> Self {
                value
            }

            #[cold]
            fn failure(failure: Status) -> Self {
                log::error!("{}", failure.message);
                $fallback
            }
        }
    )*};
}

plain_replies! {
    [] () => ();
    [] bool => false;
    [] u32 => 0;
    [] i64 => 0;
    [] usize => 0;
    [T] *const T => ptr::null();
    [T] *mut T => ptr::null_mut();
    [] OrtErrorCode => Self::ORT_FAIL;
    [] OrtDeviceMemoryType => Self::OrtDeviceMemoryType_DEFAULT;
    [] OrtHardwareDeviceType => Self::OrtHardwareDeviceType_CPU;
}

/// Does `work`, and tells C how it went.
pub fn reply<R: Reply>(work: impl FnOnce() -> Result<R::Value, Status>) -> R {
    match contain(|| Ok(work())) {
        Ok(Ok(value)) => R::success(value),
        Ok(Err(status)) => R::failure(status),
        Err(panic) => R::failure(panic.into()),
    }
}

/// What an entry's function returns: a `V`, or a [`Result`] of one.
pub trait Outcome<V> {
    fn into_result(self) -> Result<V, Status>;
}

impl<V> Outcome<V> for V {
    fn into_result(self) -> Result<V, Status> {
        Ok(self)
    }
}

impl<V, E: Into<Status>> Outcome<V> for Result<V, E> {
    fn into_result(self) -> Result<V, Status> {
        self.map_err(E::into)
    }
}

/// A function with these `Parameters` that can fill an entry of the type `Slot`.
pub trait Body<Parameters, Slot> {
    fn trampoline() -> Slot;
}

/// The entry that calls `body`, which captures nothing.
pub fn entry<F: Body<Parameters, Slot>, Parameters, Slot>(_body: F) -> Slot {
    F::trampoline()
}

/// The type of an entry.
pub trait Slot {
    /// The entry that says that it, whose name `name` gives, is not implemented.
    fn refusal<N: Fn() -> &'static str + Copy>(name: N) -> Self;
}

#[inline(never)]
fn refuse<R: Reply>(name: &str) -> R {
    R::failure(error!(Unsupported, "{name} is not implemented in Pumice").into())
}

/// Another of a function that captures nothing, and so is all in its type.
///
/// # Safety
/// One such value has existed.
unsafe fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: it has no bytes, and is a copy of the one that existed.
    unsafe { NonNull::<F>::dangling().read() }
}

/// Implements [`Body`] and [`Slot`] for the parameters in brackets, and then for each further one.
macro_rules! arities {
    ([$(($position:literal $name:ident $Rust:ident $Declared:ident))*] $($next:tt $($rest:tt)*)?) => {
        impl<F, O: Outcome<R::Value>, R: Reply, $($Rust: Argument<$Declared>, $Declared),*>
            Body<($($Rust,)*), unsafe extern "system" fn($($Declared),*) -> R> for F
        where
            F: Fn($($Rust),*) -> O + Copy,
        {
            fn trampoline() -> unsafe extern "system" fn($($Declared),*) -> R {
                unsafe extern "system" fn call<F, O, R: Reply, $($Rust: Argument<$Declared>, $Declared),*>(
                    $($name: $Rust::Passed),*
                ) -> R
                where
                    F: Fn($($Rust),*) -> O + Copy,
                    O: Outcome<R::Value>,
                {
                    // SAFETY: `entry` was given an `F`, and the caller keeps to the C API.
                    reply(|| unsafe {
                        conjure::<F>()($(
                            $Rust::receive($name).map_err(|why| numbered(why, $position))?
                        ),*).into_result()
                    })
                }
                let call: unsafe extern "system" fn($($Rust::Passed),*) -> R =
                    call::<F, O, R, $($Rust, $Declared),*>;
                // SAFETY: each argument is passed just as its declared type is.
                unsafe { transmute_copy(&call) }
            }
        }

        impl<R: Reply, $($Declared),*> Slot for unsafe extern "system" fn($($Declared),*) -> R {
            fn refusal<N: Fn() -> &'static str + Copy>(_: N) -> Self {
                extern "system" fn call<N: Fn() -> &'static str + Copy, R: Reply, $($Declared),*>(
                    $(_: std::mem::MaybeUninit<$Declared>),*
                ) -> R {
                    // SAFETY: `refusal` was given an `N`.
                    refuse(unsafe { conjure::<N>() }())
                }
                let call: extern "system" fn($(std::mem::MaybeUninit<$Declared>),*) -> R =
                    call::<N, R, $($Declared),*>;
                // SAFETY: `MaybeUninit` is passed just as its content is.
                unsafe { transmute_copy(&call) }
            }
        }

        arities!(@more [$(($position $name $Rust $Declared))*] $($next $($rest)*)?);
    };
    (@more [$($done:tt)*] $next:tt $($rest:tt)*) => { arities!([$($done)* $next] $($rest)*); };
    (@more [$($done:tt)*]) => {};
}

arities! {
    [] (1 a A Da) (2 b B Db) (3 c C Dc) (4 d D Dd) (5 e E De) (6 g G Dg) (7 h H Dh) (8 i I Di)
    (9 j J Dj) (10 k K Dk) (11 l L Dl) (12 m M Dm)
}
