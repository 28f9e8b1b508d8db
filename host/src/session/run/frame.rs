//! A camera's buffer as a run's input, and the way back from the model's image to the frame.

#![allow(unsafe_code, reason = "memory that another device shares")]

use std::fmt;

use pumice_core::{
    Result, ensure, error,
    memory::Buffer,
    model::Role,
    primitive::Frame,
    program::{Bound, BoundTensor},
    tensor::DType,
};

use super::{DmaBuf, Session, view};
use crate::{
    session::runtime::Runtime,
    system::{ForeignFile, ForeignMemory, process::Local},
};

/// A buffer of a camera or a decoder, which runs read where it is.
///
/// Import each buffer once. Whenever it has been filled, [`begin`](Self::begin), run on its
/// [`inputs`](Self::inputs), and [`end`](Self::end) before it is filled again.
///
/// ```no_run
/// # use std::os::fd::BorrowedFd;
/// use pumice::{Bindings, DmaBuf, Plane, Session};
///
/// # fn detect(session: &Session, fd: BorrowedFd) -> pumice::Result<()> {
/// let (fourcc, planes) = (u32::from_le_bytes(*b"YUYV"), &[Plane { fd, offset: 0, pitch: 1280 }]);
/// let description = DmaBuf { fourcc, modifier: 0, width: 640, height: 480, planes };
/// let (mut frame, mut context) = (session.import_frame(&description)?, session.context());
///
/// frame.begin(None)?;
/// context.run_bound(Bindings { inputs: &frame.inputs()?, outputs: &[] }, Default::default())?;
/// frame.end()
/// # }
/// ```
pub struct ImportedFrame {
    memory: Local<Box<dyn ForeignMemory>>,
    file: ForeignFile,
    runtime: Runtime,
    frame: Frame,
    sides: [usize; 2],
    /// The crop, and then where the pixels are.
    numbers: [i32; Frame::DESCRIPTION],
    is_on_host: bool,
    is_begun: bool,
}

impl Session {
    /// Makes a frame's buffer readable for this model, and for any other on the same device that has
    /// the same `frame_format`. The descriptors stay the caller's.
    ///
    /// Where a GPU's driver will not import it, each run copies it, and a warning says why.
    pub fn import_frame(&self, dma_buf: &DmaBuf) -> Result<ImportedFrame> {
        let (runtime, (_, frame)) = (self.runtime().clone(), self.frame_input()?);
        runtime.check_process()?;
        let first = dma_buf.planes.first();
        let file =
            ForeignFile::new(first.ok_or_else(|| error!(BadInput, "a frame has no plane"))?.fd)?;
        ensure!(
            dma_buf.planes.iter().all(|plane| file.is_same_as(plane.fd)),
            Unsupported,
            "the frame's planes are in separate buffers; ask its source for one, as NV12 and not NV12M"
        );
        let numbers = dma_buf.describe(frame.pixels, file.bytes)?;
        let warn = |why: &_| log::warn!("frames will be copied to {}: {why}", runtime.device());
        let gpu = runtime.devices.gpu.as_ref();
        let on_gpu = gpu.and_then(|gpu| gpu.import(&file).inspect_err(warn).ok());
        let is_on_host = on_gpu.is_none();
        let memory = Local::new(on_gpu.map_or_else(|| file.map(), Ok)?);
        let sides = [dma_buf.width, dma_buf.height].map(|side| side as usize);
        Ok(ImportedFrame {
            memory,
            file,
            runtime,
            frame,
            sides,
            numbers,
            is_on_host,
            is_begun: false,
        })
    }

    /// Moves `points`, in pixels of the model's image, to where they are in the frame. `crop` is the
    /// rectangle that the run looked at: left, top, width and height. A point in the letterbox's
    /// border goes to the crop's edge. A box is its two corners.
    pub fn map_to_frame(&self, crop: [i32; 4], points: &mut [[f32; 2]]) -> Result<()> {
        let (_, frame) = self.frame_input()?;
        let crop = frame.crop([Frame::LIMIT; 2], crop.map(i64::from))?;
        points.iter_mut().for_each(|point| *point = frame.map_back(&crop, *point));
        Ok(())
    }

    /// The positions of the input that takes frames, and of its crop.
    pub fn frame_inputs(&self) -> Result<[usize; 2]> {
        Ok([self.frame_input()?.0, self.signature().inputs.len() - 1])
    }

    fn frame_input(&self) -> Result<(usize, Frame)> {
        let mut roles = self.signature().inputs.iter().map(|spec| spec.role).enumerate();
        let found = roles.find_map(|(at, role)| match role {
            Role::Frame(frame) => Some((at, frame)),
            _ => None,
        });
        found.ok_or_else(|| error!(BadInput, "the model takes no frames; give it a `frame_format`"))
    }
}

impl ImportedFrame {
    /// Waits for any device that is still writing the buffer, and lets runs read the `crop` of it:
    /// left, top, width and height, or else the whole picture. Call it again for another crop.
    pub fn begin(&mut self, crop: Option<[i32; 4]>) -> Result<()> {
        let crop = crop.unwrap_or([0, 0, self.sides[0] as i32, self.sides[1] as i32]);
        self.frame.crop(self.sides, crop.map(i64::from))?;
        let memory = self.memory.own_mut()?;
        if !self.is_begun {
            self.file.wait_for_writers()?;
            memory.acquire()?;
        }
        self.is_begun = true;
        self.numbers[..4].copy_from_slice(&crop);
        Ok(())
    }

    /// What to give for the model's [frame and crop](Session::frame_inputs).
    pub fn inputs(&self) -> Result<[BoundTensor<'_>; 2]> {
        let bytes = Bound::on(self.runtime.device(), self.bytes()?);
        let numbers = view(&[Frame::DESCRIPTION], self.description())?;
        Ok([BoundTensor::new(DType::U8, &[self.file.bytes], bytes)?, numbers.into()])
    }

    /// The first of those inputs, which is the whole buffer.
    pub fn bytes(&self) -> Result<Buffer<'_>> {
        ensure!(self.is_begun, BadInput, "a frame can be read only between its `begin` and `end`");
        let address = self.memory.own()?.address();
        // SAFETY: the memory lives as long as `self` and cannot shrink. Kernels take its bytes only
        // for samples, so an owner that writes out of turn can do no more than spoil the picture.
        Ok(unsafe { Buffer::from_raw(address, self.file.bytes, self.is_on_host) }.read_only())
    }

    /// The second: the crop, and then numbers that say where the pixels are.
    pub fn description(&self) -> &[i32] {
        &self.numbers
    }

    /// Hands the buffer back, to be filled again. Its runs must have ended.
    pub fn end(&mut self) -> Result<()> {
        let memory = self.memory.own_mut()?;
        if std::mem::take(&mut self.is_begun) { memory.release() } else { Ok(()) }
    }

    /// Whether each run copies it, because the GPU's driver would not import it.
    pub fn is_copied(&self) -> bool {
        self.is_on_host && self.runtime.has_gpu()
    }
}

impl Drop for ImportedFrame {
    fn drop(&mut self) {
        // Nobody is left to tell.
        let _ = self.end();
    }
}

impl fmt::Debug for ImportedFrame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a frame of {}x{} on {}", self.sides[0], self.sides[1], self.runtime.device())
    }
}
