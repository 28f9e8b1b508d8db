//! `VK_VALVE_shader_mixed_float_dot_product`, which is newer than `ash`. It reaches RDNA 2's `v_dot2`.

use std::{
    ffi::{CStr, c_void},
    ptr,
};

use ash::vk;

pub const EXTENSION: &CStr = c"VK_VALVE_shader_mixed_float_dot_product";

/// `VkPhysicalDeviceShaderMixedFloatDotProductFeaturesVALVE`.
#[repr(C)]
pub struct Features {
    kind: vk::StructureType,
    next: *mut c_void,
    /// Pairs of `f16`, summed in `f32`.
    pub halves_in_singles: vk::Bool32,
    others: [vk::Bool32; 3],
}

impl Features {
    pub fn new(halves_in_singles: vk::Bool32) -> Self {
        let kind = vk::StructureType::from_raw(1_000_673_000);
        Self { kind, next: ptr::null_mut(), halves_in_singles, others: [vk::FALSE; 3] }
    }
}

// SAFETY: it has the layout of the specification's structure, which extends both.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Features {}
