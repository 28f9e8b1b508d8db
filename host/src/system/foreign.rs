//! Memory that another device or process fills, and that a file descriptor stands for.

#![allow(unsafe_code, reason = "only an ioctl keeps a dma-buf coherent")]

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use memmap2::{MmapOptions, MmapRaw};
use pumice_core::{Error, Result, ensure, error, memory::Address};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{SealFlags, fcntl_get_seals, fstatfs},
    io::retry_on_intr,
};

/// From `linux/magic.h` and `linux/dma-buf.h`.
const DMA_BUF_MAGIC: u32 = 0x444d_4142;
const DMA_BUF_IOCTL_SYNC: u32 = 0x4008_6200;
const SYNC_READ: u64 = 1;
const SYNC_END: u64 = 4;

/// amdgpu resets a GPU whose job has taken this long, so no sound writer is slower.
const LONGEST_WRITE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

/// A dma-buf, or a memfd that cannot shrink. Neither can lose pages from under a reader.
pub struct ForeignFile {
    file: File,
    pub bytes: usize,
    pub is_dma_buf: bool,
}

/// A [`ForeignFile`] as one device reads it, until this is dropped.
pub trait ForeignMemory: Send + Sync {
    /// Where that device sees it.
    fn address(&self) -> Address;

    /// Lets the device see what the owner has written.
    fn acquire(&mut self) -> Result<()> {
        Ok(())
    }

    /// Hands it back to the owner.
    fn release(&mut self) -> Result<()> {
        Ok(())
    }
}

impl ForeignFile {
    /// Takes a descriptor of its own.
    pub fn new(fd: BorrowedFd) -> Result<Self> {
        let file = File::from(fd.try_clone_to_owned().map_err(failed("duplicate"))?);
        let is_dma_buf = fstatfs(&file).is_ok_and(|it| it.f_type as u32 == DMA_BUF_MAGIC);
        ensure!(
            is_dma_buf || fcntl_get_seals(&file).is_ok_and(|it| it.contains(SealFlags::SHRINK)),
            BadInput,
            "descriptor {} is neither a dma-buf nor a memfd that is sealed with F_SEAL_SHRINK",
            fd.as_raw_fd()
        );
        let bytes = file.metadata().map_err(failed("measure"))?.len();
        Ok(Self { file, bytes: bytes.try_into().unwrap_or(usize::MAX), is_dma_buf })
    }

    /// Whether `other` stands for the same memory.
    pub fn is_same_as(&self, other: BorrowedFd) -> bool {
        let identity = |fd| rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
        identity(self.as_fd()) == identity(other)
    }

    /// Another handle to the same memory.
    pub fn duplicate(&self) -> Result<File> {
        self.file.try_clone().map_err(failed("duplicate"))
    }

    /// Returns when no device has a write to it under way.
    pub fn wait_for_writers(&self) -> Result<()> {
        let readable = &mut [PollFd::new(&self.file, PollFlags::IN)];
        let ready = retry_on_intr(|| poll(readable, Some(&LONGEST_WRITE)));
        let ready = ready.map_err(io::Error::from).map_err(failed("wait for"))?;
        ensure!(ready > 0, Deadline, "the frame is still being written after ten seconds");
        Ok(())
    }

    /// It as the host reads it.
    pub fn map(&self) -> Result<Box<dyn ForeignMemory>> {
        let pages = MmapOptions::new().len(self.bytes).map_raw_read_only(&self.file);
        let dma_buf = self.is_dma_buf.then(|| self.duplicate()).transpose()?;
        Ok(Box::new(Mapping { pages: pages.map_err(failed("map"))?, dma_buf }))
    }
}

impl AsFd for ForeignFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

struct Mapping {
    pages: MmapRaw,
    dma_buf: Option<File>,
}

impl Mapping {
    fn sync(&self, flags: u64) -> Result<()> {
        let Some(file) = &self.dma_buf else { return Ok(()) };
        // SAFETY: a dma-buf takes this request, whose argument is the flags alone.
        while unsafe { libc::ioctl(file.as_raw_fd(), DMA_BUF_IOCTL_SYNC as _, &flags) } != 0 {
            let cause = io::Error::last_os_error();
            if !matches!(cause.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) {
                return Err(failed("synchronise")(cause));
            }
        }
        Ok(())
    }
}

impl ForeignMemory for Mapping {
    fn address(&self) -> Address {
        Address(self.pages.as_ptr().expose_provenance())
    }

    fn acquire(&mut self) -> Result<()> {
        self.sync(SYNC_READ)
    }

    fn release(&mut self) -> Result<()> {
        self.sync(SYNC_READ | SYNC_END)
    }
}

fn failed(verb: &str) -> impl Fn(io::Error) -> Error {
    move |cause| error!(Io, "cannot {verb} the frame's buffer: {cause}")
}
