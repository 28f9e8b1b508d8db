//! Failures as the exceptions of `pumice.errors`.

use pumice_common::ort::{Code, Status};
use pyo3::{CastError, CastIntoError, PyErr, import_exception};

import_exception!(pumice.errors, EPFail);
import_exception!(pumice.errors, Fail);
import_exception!(pumice.errors, InvalidArgument);
import_exception!(pumice.errors, InvalidProtobuf);
import_exception!(pumice.errors, ModelLoadCanceled);
import_exception!(pumice.errors, NoSuchFile);
import_exception!(pumice.errors, NotImplemented);
import_exception!(pumice.errors, RuntimeException);

pub type Result<T> = std::result::Result<T, Exception>;

/// What `?` makes of an error of Python's, of Pumice's or of ONNX Runtime's interface.
pub struct Exception(PyErr);

impl From<Status> for Exception {
    fn from(Status { code, message }: Status) -> Self {
        Self(match code {
            Code::ORT_EP_FAIL => EPFail::new_err(message),
            Code::ORT_INVALID_ARGUMENT => InvalidArgument::new_err(message),
            Code::ORT_INVALID_PROTOBUF => InvalidProtobuf::new_err(message),
            Code::ORT_MODEL_LOAD_CANCELED => ModelLoadCanceled::new_err(message),
            Code::ORT_NO_SUCHFILE => NoSuchFile::new_err(message),
            Code::ORT_NOT_IMPLEMENTED => NotImplemented::new_err(message),
            Code::ORT_RUNTIME_EXCEPTION => RuntimeException::new_err(message),
            _ => Fail::new_err(message),
        })
    }
}

impl From<pumice::Error> for Exception {
    fn from(error: pumice::Error) -> Self {
        Status::from(error).into()
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<CastError<'_, '_>> for Exception {
    fn from(error: CastError) -> Self {
        Self(error.into())
    }
}

impl From<CastIntoError<'_>> for Exception {
    fn from(error: CastIntoError) -> Self {
        Self(error.into())
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}
