//! A camera's buffers as inputs, and the way back from the model's image to the frame.

use std::{ffi::c_int, mem::MaybeUninit, ptr, sync::Arc};

use pumice::{DType, DmaBuf, ImportedFrame, Shape};
use pumice_common::boundary::{self, Memory, array, array_mut, dispose, required};
use pumice_core::error;

use super::{
    model::{Strings, pumice_model, session_of},
    status::{create, pumice_status, status},
    tensor::pumice_tensor,
};

/// The most planes that a frame can be described with.
pub const PUMICE_MAX_PLANES: usize = 4;

/// A buffer of a camera or a decoder, which runs read where it is. Import each buffer once.
pub struct pumice_frame {
    frame: ImportedFrame,
    strings: Arc<Strings>,
    /// Those of the frame and its crop among the model's inputs.
    positions: [usize; 2],
}

#[repr(C)]
pub struct pumice_plane {
    /// A dma-buf, or a memfd that is sealed with F_SEAL_SHRINK. It stays the caller's.
    pub fd: c_int,
    /// The bytes before the first row.
    pub offset: u32,
    /// The bytes from one row to the next.
    pub pitch: u32,
}

/// A frame as V4L2 or VA-API describes it. Start from zeros.
#[repr(C)]
pub struct pumice_dma_buf {
    /// DRM's code or V4L2's: NV12, YUYV, UYVY, RGB3, BG24, XB24, AB24, BGR3, RG24, XR24 or AR24.
    pub fourcc: u32,
    /// The picture's pixels, without any padding.
    pub width: u32,
    pub height: u32,
    /// Two for NV12 and otherwise one, all in the same buffer.
    pub plane_count: u32,
    pub planes: [pumice_plane; PUMICE_MAX_PLANES],
    /// DRM's format modifier. Any but 0, which is linear, is PUMICE_UNSUPPORTED.
    pub modifier: u64,
}

/// Makes a buffer readable for `model`, which has the option "frame_format". Where a GPU's driver will
/// not import it, each run copies it, and a warning says why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_frame_import(
    model: Option<&pumice_model>,
    dma_buf: Option<&pumice_dma_buf>,
    out: Option<&mut MaybeUninit<*mut pumice_frame>>,
) -> pumice_status {
    create(out, || {
        let pumice_model { session, strings } = required(model, "`model`")?;
        let pumice_dma_buf { fourcc, width, height, plane_count, ref planes, modifier } =
            *required(dma_buf, "`dma_buf`")?;
        let too_many = || error!(BadInput, "no frame has {plane_count} planes");
        // SAFETY: the caller passes descriptors that stay open for the call.
        let plane =
            |&pumice_plane { fd, offset, pitch }| unsafe { boundary::plane(fd, offset, pitch) };
        let planes = planes.get(..plane_count as usize).ok_or_else(too_many)?.iter().map(plane);
        let planes = &planes.collect::<pumice::Result<Vec<_>>>()?;
        let frame = session.import_frame(&DmaBuf { fourcc, modifier, width, height, planes })?;
        Ok(pumice_frame { frame, strings: strings.clone(), positions: session.frame_inputs()? })
    })
}

/// Waits for any device that is still writing the buffer, and sets the two `inputs` that stand for it
/// in a run. They are valid until pumice_frame_end. `crop` is the left, top, width and height to look
/// at, or null for the whole picture. Call this again for another crop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_frame_begin(
    frame: Option<&mut pumice_frame>,
    crop: *const i32,
    inputs: *mut pumice_tensor,
) -> pumice_status {
    status(|| {
        let pumice_frame { frame, strings, positions } = required(frame, "`frame`")?;
        // SAFETY: the caller passes room for two tensors, and a crop of four numbers or none.
        let (inputs, crop) = unsafe {
            let inputs = array_mut(inputs.cast::<MaybeUninit<pumice_tensor>>(), 2, "`inputs`")?;
            (inputs, (!crop.is_null()).then(|| rectangle(crop)).transpose()?)
        };
        frame.begin(crop)?;
        let (bytes, numbers) = (frame.bytes()?, frame.description());
        let memory = if bytes.is_on_host() { Memory::Host } else { Memory::Device };
        let parts = [
            (DType::U8, bytes.len(), memory, ptr::with_exposed_provenance_mut(bytes.address().0)),
            (DType::I32, numbers.len(), Memory::Host, numbers.as_ptr().cast_mut().cast()),
        ];
        for (at, (dtype, length, memory, data)) in parts.into_iter().enumerate() {
            let tensor = pumice_tensor::new(dtype, &Shape::new(&[length])?, memory, data);
            inputs[at].write(pumice_tensor {
                name: strings.inputs[positions[at]].name.as_ptr(),
                ..tensor
            });
        }
        Ok(())
    })
}

/// Hands the buffer back, to be filled again. Its runs must have ended.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_frame_end(frame: Option<&mut pumice_frame>) -> pumice_status {
    status(|| required(frame, "`frame`")?.frame.end())
}

/// 1 if each run copies the buffer, because the GPU's driver would not import it. Otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn pumice_frame_is_copied(frame: Option<&pumice_frame>) -> c_int {
    frame.is_some_and(|it| it.frame.is_copied()).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn pumice_frame_free(frame: Option<Box<pumice_frame>>) {
    dispose(frame);
}

/// Moves `count` points, each an x and a y in pixels of the model's image, to where they are in the
/// frame. `crop` is the left, top, width and height that the run looked at. A point in the letterbox's
/// border goes to the crop's edge. A box is its two corners.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pumice_model_map_to_frame(
    model: Option<&pumice_model>,
    crop: *const i32,
    points: *mut f32,
    count: usize,
) -> pumice_status {
    // SAFETY: the caller passes four numbers, and that many pairs.
    status(|| unsafe {
        session_of(model)?
            .map_to_frame(rectangle(crop)?, array_mut(points.cast(), count, "`points`")?)
    })
}

/// # Safety
/// There are four numbers at `crop`, unless it is null.
unsafe fn rectangle(crop: *const i32) -> pumice::Result<[i32; 4]> {
    // SAFETY: by the contract.
    unsafe { array(crop.cast(), 1, "`crop`") }.map(|one| one[0])
}
