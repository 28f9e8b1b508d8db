//! A dma-buf that kernels read in place.
//!
//! HIP gives an "opaque" descriptor to `hsa_amd_interop_map_buffer`, which takes a dma-buf and leaves
//! it open. The kernel accepts only those that amdgpu exported, such as VA-API's surfaces.

use std::{
    os::fd::{AsFd, AsRawFd},
    ptr,
};

use pumice_core::{Result, ensure, memory::Address};

use super::{
    Device,
    api::{EXTERNAL_FD, ExternalDescription, ExternalHandle, ExternalRange},
    resource::Resource,
};
use crate::system::{ForeignFile, ForeignMemory};

struct External {
    device: Device,
    handle: ExternalHandle,
    mapped: Option<Address>,
}

impl Device {
    pub(crate) fn import(self, file: &ForeignFile) -> Result<Box<dyn ForeignMemory>> {
        let table = self.driver().import.as_ref().map_err(Clone::clone)?;
        let (fd, size) = (file.as_fd().as_raw_fd(), file.bytes as u64);
        let description = ExternalDescription { kind: EXTERNAL_FD, fd, size, ..Default::default() };
        let range = ExternalRange { size, ..Default::default() };
        let (mut handle, mut start) = (ExternalHandle::default(), ptr::null_mut());
        // SAFETY: the pointers are to locals.
        let imported = self
            .beside_captures(|| unsafe { call!(self, table.import(&mut handle, &description)) });
        // HIP says "out of memory" whatever the cause.
        imported.map_err(|why| why.at("HIP imports only the dma-bufs that amdgpu made"))?;
        let mut new = External { device: self, handle, mapped: None };
        // SAFETY: as above, and the handle is live.
        self.beside_captures(|| unsafe { call!(self, table.map(&mut start, handle, &range)) })?;
        let address = *new.mapped.insert(Address(start.expose_provenance()));
        let is_own = self.owner_of(address)? == Some(self.ordinal());
        ensure!(is_own, Unsupported, "HIP does not count the dma-buf as memory of {self}");
        Ok(Box::new(new))
    }
}

impl ForeignMemory for External {
    fn address(&self) -> Address {
        self.mapped.expect("only one that is mapped is given out")
    }
}

impl Drop for External {
    fn drop(&mut self) {
        // SAFETY: both are this one's alone.
        unsafe { self.device.discard(Resource::External(self.handle, self.mapped)) }
    }
}
