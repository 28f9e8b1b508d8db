//! Why a call failed, in ONNX Runtime's codes.

pub use ort_sys::OrtErrorCode as Code;
use pumice::{Error, ErrorKind};

use crate::boundary::Failure;

#[derive(Debug)]
pub struct Status {
    pub code: Code,
    pub message: String,
}

impl Status {
    pub fn new(code: Code, error: &Error) -> Self {
        Self { code, message: error.to_string() }
    }
}

/// The code of an error in a call's own arguments. Loading and running know better of theirs.
impl From<Error> for Status {
    #[cold]
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let code = match error.kind() {
            Unsupported => Code::ORT_NOT_IMPLEMENTED,
            BadInput | BadOption => Code::ORT_INVALID_ARGUMENT,
            Io => Code::ORT_NO_SUCHFILE,
            DeviceUnavailable | DeviceFailed | DeviceLost => Code::ORT_EP_FAIL,
            _ => Code::ORT_FAIL,
        };
        Self::new(code, &error)
    }
}

impl From<Failure> for Status {
    #[cold]
    fn from(Failure { kind, message }: Failure) -> Self {
        match kind {
            Some(kind) => Error::new(kind, message).into(),
            None => Self { code: Code::ORT_RUNTIME_EXCEPTION, message },
        }
    }
}
