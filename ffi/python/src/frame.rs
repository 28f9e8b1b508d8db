//! A camera's buffer as a run's input.

use std::{
    os::fd::RawFd,
    ptr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use pumice::{DType, DmaBuf, ImportedFrame, Shape};
use pumice_common::{
    boundary,
    ort::{HOST, MemoryInfo, Tensor},
};
use pyo3::prelude::*;

use crate::{detached::detached, errors::Result, session::Session, value::Value};

#[pyclass(module = "pumice._native", frozen)]
pub struct Frame(Arc<Mutex<ImportedFrame>>);

#[pymethods]
impl Frame {
    #[new]
    fn new(
        py: Python,
        session: &Session,
        format: (u32, u64),
        size: (u32, u32),
        planes: Vec<(RawFd, u32, u32)>,
    ) -> Result<Self> {
        let ((fourcc, modifier), (width, height)) = (format, size);
        // SAFETY: a program that gives a descriptor keeps it open for the call.
        let plane = |&(fd, offset, pitch)| unsafe { boundary::plane(fd, offset, pitch) };
        detached(py, |_| {
            let planes = &planes.iter().map(plane).collect::<pumice::Result<Vec<_>>>()?;
            let dma_buf = DmaBuf { fourcc, modifier, width, height, planes };
            session.0.inner().import_frame(&dma_buf).map(|frame| Self(Arc::new(frame.into())))
        })
    }

    /// Gives the buffer, and the numbers of its crop.
    fn begin(&self, py: Python, crop: Option<[i32; 4]>) -> Result<(Value, Vec<i32>)> {
        detached(py, |_| -> pumice::Result<_> {
            let mut frame = self.lock();
            frame.begin(crop)?;
            let bytes = frame.bytes()?;
            let memory =
                if bytes.is_on_host() { HOST.clone() } else { MemoryInfo::named("Hip", 0)? };
            let layout = (DType::U8, Shape::new(&[bytes.len()])?);
            let start = ptr::with_exposed_provenance_mut(bytes.address().0);
            // SAFETY: the frame keeps that many bytes.
            let mut tensor =
                unsafe { Tensor::new(layout, &memory, start, Some(Box::new(self.0.clone()))) };
            tensor.is_writable = false;
            Ok((Value(tensor.into()), frame.description().into()))
        })
    }

    fn end(&self, py: Python) -> Result<()> {
        detached(py, |_| self.lock().end())
    }

    fn is_copied(&self) -> bool {
        self.lock().is_copied()
    }
}

impl Frame {
    fn lock(&self) -> MutexGuard<'_, ImportedFrame> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
