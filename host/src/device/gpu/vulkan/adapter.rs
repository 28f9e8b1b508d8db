//! What a GPU that Vulkan lists can do, and whether that is enough.

use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};
use pumice_core::{Result, ensure, error, tensor::DType};

use super::{
    half_dot,
    instance::{Instance, outcome},
};
use crate::{
    device::gpu::chip::{Chip, Hardware, MID_SIZED_APU, MatrixUnit},
    system::process,
};

const AMD: u32 = 0x1002;
const NVIDIA: u32 = 0x10de;
/// What the shaders need of a block.
const LEAST_SHARED_BYTES: u32 = 32 << 10;
const LEAST_THREADS: u32 = 512;
/// What a split costs beyond what it does through CUDA: in all, and for each partial sum. They are fitted
/// to whole models on an NVIDIA H100, where megabytes of partial sums slow the other steps too.
const BARRIER_CYCLES: f64 = 600.0;
const SPILL_CYCLES: f64 = 0.002;
/// What it takes to read a dma-buf.
pub const DMA_BUF_EXTENSIONS: [&CStr; 3] = [
    khr::external_memory_fd::NAME,
    ext::external_memory_dma_buf::NAME,
    ext::queue_family_foreign::NAME,
];

pub const DMA_BUF_USAGE: vk::BufferUsageFlags = vk::BufferUsageFlags::from_raw(
    vk::BufferUsageFlags::STORAGE_BUFFER.as_raw()
        | vk::BufferUsageFlags::TRANSFER_SRC.as_raw()
        | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS.as_raw(),
);

/// One of the GPUs, or software drivers, that Vulkan lists.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Adapter {
    /// Its number, as in `vulkan:0`.
    pub index: usize,
    /// What its driver calls it.
    pub name: String,
    /// The driver's name and version.
    pub driver: String,
    /// Whether AMD made it.
    pub is_amd: bool,
    /// Whether it is a program on the CPU, such as lavapipe.
    pub is_software: bool,
    /// Whether it has the host's memory.
    pub is_integrated: bool,
    /// `None` if the driver does not tell.
    pub compute_units: Option<usize>,
    /// The lanes in a wave of Pumice's shaders.
    pub wave_size: usize,
    /// How it multiplies 8-bit and 16-bit types.
    pub matrix_unit: MatrixUnit,
    /// Whether it can read a camera's dma-buf in place.
    pub imports_dma_bufs: bool,
    /// What it lacks for Pumice's shaders, if anything.
    pub missing: Vec<&'static str>,
    pub(super) raw: vk::PhysicalDevice,
    pub(super) properties: Box<vk::PhysicalDeviceProperties>,
    pub(super) float_controls: vk::PhysicalDeviceFloatControlsProperties<'static>,
    /// Whether it must be told the wave size.
    pub(super) has_other_wave_sizes: bool,
    /// What it would use with no cooperative matrices.
    pub(super) plain_unit: MatrixUnit,
    pub(super) fragments: Vec<Fragment>,
    /// Whether shaders use its dot products of `f16`.
    pub(super) has_half_dot: bool,
}

/// A product of cooperative matrices, with 16 × 16 sums, that the driver has.
#[derive(Clone, Copy, Debug)]
pub struct Fragment {
    pub types: [DType; 2],
    pub k: u32,
}

/// The features that the shaders and the queues use.
#[derive(Default)]
pub struct Features {
    pub core: vk::PhysicalDeviceFeatures,
    pub of_1_1: vk::PhysicalDeviceVulkan11Features<'static>,
    pub of_1_2: vk::PhysicalDeviceVulkan12Features<'static>,
    pub of_1_3: vk::PhysicalDeviceVulkan13Features<'static>,
}

impl Features {
    pub fn needed(&mut self) -> [(&'static str, &mut vk::Bool32); 16] {
        let Self { core, of_1_1, of_1_2, of_1_3 } = self;
        [
            ("shaderFloat64", &mut core.shader_float64),
            ("shaderInt64", &mut core.shader_int64),
            ("shaderInt16", &mut core.shader_int16),
            ("storageBuffer16BitAccess", &mut of_1_1.storage_buffer16_bit_access),
            ("storageBuffer8BitAccess", &mut of_1_2.storage_buffer8_bit_access),
            ("shaderFloat16", &mut of_1_2.shader_float16),
            ("shaderInt8", &mut of_1_2.shader_int8),
            ("scalarBlockLayout", &mut of_1_2.scalar_block_layout),
            ("uniformBufferStandardLayout", &mut of_1_2.uniform_buffer_standard_layout),
            ("timelineSemaphore", &mut of_1_2.timeline_semaphore),
            ("bufferDeviceAddress", &mut of_1_2.buffer_device_address),
            ("vulkanMemoryModel", &mut of_1_2.vulkan_memory_model),
            ("vulkanMemoryModelDeviceScope", &mut of_1_2.vulkan_memory_model_device_scope),
            ("subgroupSizeControl", &mut of_1_3.subgroup_size_control),
            ("computeFullSubgroups", &mut of_1_3.compute_full_subgroups),
            ("shaderIntegerDotProduct", &mut of_1_3.shader_integer_dot_product),
        ]
    }
}

impl Adapter {
    /// All that Vulkan lists, in its order but with software drivers last.
    pub fn all() -> Result<Vec<Self>> {
        process::open_devices(Self::list)
    }

    /// Number `index`, if it can run Pumice's shaders.
    pub fn usable(index: usize) -> Result<Self> {
        let mut all = Self::all()?;
        let last = all.len().checked_sub(1);
        let last = last.ok_or_else(|| error!(DeviceUnavailable, "Vulkan finds no GPU"))?;
        ensure!(index <= last, DeviceUnavailable, "the last GPU is vulkan:{last}");
        let Self { name, missing, .. } = &all[index];
        ensure!(missing.is_empty(), DeviceUnavailable, "{name} lacks {}", missing.join(", "));
        Ok(all.swap_remove(index))
    }

    fn list() -> Result<Vec<Self>> {
        let (instance, _within) = (Instance::get()?, process::enter_driver()?);
        // SAFETY: the instance lives as long as the process.
        let listed = unsafe { instance.raw.enumerate_physical_devices() };
        // That is how the loader says that no driver has a GPU.
        let listed = listed.or_else(|why| match why {
            vk::Result::ERROR_INITIALIZATION_FAILED => Ok(Vec::new()),
            why => Err(why),
        });
        let listed = outcome("vkEnumeratePhysicalDevices", listed)?.into_iter();
        // SAFETY: the instance has listed each.
        let mut all: Vec<_> = listed.map(|raw| unsafe { Self::examine(instance, raw) }).collect();
        let software: Vec<_> = all.extract_if(.., |adapter| adapter.is_software).collect();
        all.extend(software);
        all.iter_mut().enumerate().for_each(|(index, adapter)| adapter.index = index);
        Ok(all)
    }

    /// # Safety
    ///
    /// `raw` must be one of the `instance`'s.
    unsafe fn examine(instance: &Instance, raw: vk::PhysicalDevice) -> Self {
        let mut of_1_1 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut of_1_3 = vk::PhysicalDeviceVulkan13Properties::default();
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut float_controls = vk::PhysicalDeviceFloatControlsProperties::default();
        let mut amd_units = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut nvidia_units = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let (mut features, mut fragments) = (Features::default(), Vec::new());
        let mut dots = half_dot::Features::new(vk::FALSE);
        let mut imported = vk::ExternalBufferProperties::default();
        // SAFETY: the caller's promise, and only what the driver has is asked about.
        let properties = unsafe {
            let properties = instance.raw.get_physical_device_properties(raw);
            let extensions = instance.raw.enumerate_device_extension_properties(raw);
            let extensions = extensions.unwrap_or_default();
            let has = |name| extensions.iter().any(|it| it.extension_name_as_c_str() == Ok(name));
            if properties.api_version >= vk::API_VERSION_1_3 {
                let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut of_1_1);
                all = all.push_next(&mut of_1_3).push_next(&mut driver);
                all = all.push_next(&mut float_controls);
                if has(amd::shader_core_properties2::NAME) {
                    all = all.push_next(&mut amd_units);
                }
                if has(nv::shader_sm_builtins::NAME) {
                    all = all.push_next(&mut nvidia_units);
                }
                instance.raw.get_physical_device_properties2(raw, &mut all);
                let mut all =
                    vk::PhysicalDeviceFeatures2::default().push_next(&mut features.of_1_1);
                all = all.push_next(&mut features.of_1_2).push_next(&mut features.of_1_3);
                if has(half_dot::EXTENSION) {
                    all = all.push_next(&mut dots);
                }
                instance.raw.get_physical_device_features2(raw, &mut all);
                features.core = all.features;
                if DMA_BUF_EXTENSIONS.into_iter().all(has) {
                    let kind = vk::PhysicalDeviceExternalBufferInfo::default().usage(DMA_BUF_USAGE);
                    let kind = kind.handle_type(vk::ExternalMemoryHandleTypeFlags::DMA_BUF_EXT);
                    instance.raw.get_physical_device_external_buffer_properties(
                        raw,
                        &kind,
                        &mut imported,
                    );
                }
            }
            if has(khr::cooperative_matrix::NAME) {
                let matrices =
                    khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
                let all = matrices.get_physical_device_cooperative_matrix_properties(raw);
                fragments.extend(all.iter().flatten().filter_map(Fragment::of));
            }
            properties
        };
        float_controls.p_next = std::ptr::null_mut();

        let (least, most) = (of_1_3.min_subgroup_size, of_1_3.max_subgroup_size);
        let (wave_size, limits) = (least.max(32).min(most), &properties.limits);
        let may_choose =
            of_1_3.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE);
        let shuffles =
            of_1_1.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE);
        let demands = [
            (
                "waves of 8 to 64 lanes",
                (8..=64).contains(&wave_size) && (least == most || may_choose),
            ),
            ("shuffles within a wave", shuffles),
            (
                "32 KiB of shared memory",
                limits.max_compute_shared_memory_size >= LEAST_SHARED_BYTES,
            ),
            ("blocks of 512 threads", limits.max_compute_work_group_invocations >= LEAST_THREADS),
            ("timestamps", limits.timestamp_compute_and_graphics == vk::TRUE),
        ];
        let given = features.needed().map(|(name, flag)| (name, *flag == vk::TRUE));
        let unmet = given.into_iter().chain(demands).filter(|(_, is_met)| !is_met);
        let is_recent = properties.api_version >= vk::API_VERSION_1_3;

        let is_software = properties.device_type == vk::PhysicalDeviceType::CPU;
        let has_dot = of_1_3.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE;
        let plain_unit = if has_dot || is_software { MatrixUnit::Dot } else { MatrixUnit::Mixed };
        let has_matrices = fragments.iter().any(|it| it.types == [DType::F16; 2]);
        let text = |name: Result<&CStr, _>| name.unwrap_or_default().to_string_lossy().into_owned();
        let units = amd_units.active_compute_unit_count.max(nvidia_units.shader_sm_count);
        Self {
            index: 0,
            name: text(properties.device_name_as_c_str()),
            driver: [driver.driver_name_as_c_str(), driver.driver_info_as_c_str()]
                .map(text)
                .join(" "),
            is_amd: properties.vendor_id == AMD,
            is_software,
            is_integrated: is_software
                || properties.device_type == vk::PhysicalDeviceType::INTEGRATED_GPU,
            compute_units: (units > 0).then_some(units as usize),
            wave_size: wave_size as usize,
            matrix_unit: if has_matrices { MatrixUnit::Cooperative } else { plain_unit },
            imports_dma_bufs: (imported.external_memory_properties.external_memory_features)
                .contains(vk::ExternalMemoryFeatureFlags::IMPORTABLE),
            missing: if is_recent {
                unmet.map(|(name, _)| name).collect()
            } else {
                vec!["Vulkan 1.3"]
            },
            raw,
            properties: Box::new(properties),
            float_controls,
            has_other_wave_sizes: least != most,
            plain_unit,
            fragments,
            has_half_dot: dots.halves_in_singles == vk::TRUE,
        }
    }

    /// Tells the chip from other kinds, whatever the driver's release.
    pub(crate) fn chip_name(&self) -> String {
        format!("vulkan-{:04x}-{:04x}", self.properties.vendor_id, self.properties.device_id)
    }

    pub(super) fn hardware(&self) -> Hardware {
        let (is_nvidia, unit) = (self.properties.vendor_id == NVIDIA, self.matrix_unit);
        let units = self.compute_units.unwrap_or(MID_SIZED_APU);
        let chip = Chip::new(is_nvidia, Some(unit), self.wave_size, units);
        let spill_cycles = chip.spill_cycles + SPILL_CYCLES;
        let chip = Chip { barrier_cycles: BARRIER_CYCLES, spill_cycles, ..chip };
        Hardware {
            name: self.chip_name(),
            target: None,
            matrix_unit: Some(unit),
            attends_on_unit: unit == MatrixUnit::Cooperative,
            packs_halves: unit != MatrixUnit::Cooperative && !self.has_half_dot,
            typical: chip,
            actual: chip,
        }
    }
}

impl Fragment {
    /// `None` for a shape or types that no shader takes.
    fn of(offer: &vk::CooperativeMatrixPropertiesKHR) -> Option<Self> {
        use vk::ComponentTypeKHR as Component;
        let types = match [offer.a_type, offer.b_type, offer.c_type] {
            [Component::FLOAT16, Component::FLOAT16, Component::FLOAT32] => [DType::F16; 2],
            [Component::SINT8, Component::SINT8, Component::SINT32] => [DType::I8; 2],
            [Component::UINT8, Component::SINT8, Component::SINT32] => [DType::U8, DType::I8],
            [Component::UINT8, Component::UINT8, Component::UINT32] => [DType::U8; 2],
            _ => return None,
        };
        // Not lavapipe's 8 × 8: it takes minutes to compile one tile of them.
        let fits = matches!((offer.m_size, offer.n_size, offer.k_size), (16, 16, 16 | 32));
        let is_plain =
            offer.result_type == offer.c_type && offer.saturating_accumulation == vk::FALSE;
        (fits && is_plain && offer.scope == vk::ScopeKHR::SUBGROUP)
            .then_some(Self { types, k: offer.k_size })
    }
}
