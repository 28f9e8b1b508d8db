//! Which GPU APIs this build has.
//!
//! Each way into an API checks first. Where the feature is off, all that follows the check is dead
//! code, and the linker drops it with its kernels.

use pumice_core::{Result, ensure};

#[inline(always)]
pub fn require_hip() -> Result<()> {
    ensure!(cfg!(feature = "hip"), DeviceUnavailable, "Pumice was built without its feature `hip`");
    Ok(())
}

#[inline(always)]
pub fn require_vulkan() -> Result<()> {
    ensure!(
        cfg!(feature = "vulkan"),
        DeviceUnavailable,
        "Pumice was built without its feature `vulkan`"
    );
    Ok(())
}
