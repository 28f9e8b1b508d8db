//! What choosing among kernels needs to know about a GPU.

use pumice_core::tensor::DType;

use super::{MatrixUnit, Platform, Target};

/// The compute units of a Radeon 680M or 780M.
pub const MID_SIZED_APU: usize = 12;

/// The GPU that kernels are prepared for.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// That of its target, or of the GPU itself where it has none.
    pub name: String,
    /// What HIP or CUDA compiles for.
    pub target: Option<Target>,
    pub matrix_unit: Option<MatrixUnit>,
    /// Whether attention has a kernel that is faster on that unit.
    pub attends_on_unit: bool,
    /// Whether products of `f16` have a kernel that is faster for summing in `f16`.
    pub packs_halves: bool,
    /// The commonest chip of the target. Variants are prepared for this one, so that a build machine
    /// prepares the same ones as the appliance.
    pub typical: Chip,
    /// The chip that plans are made for.
    pub actual: Chip,
}

impl Hardware {
    /// A GPU with so many `compute_units`, if those are known.
    pub fn new(target: &Target, compute_units: Option<usize>) -> Self {
        let typical = typical_units(target).or(compute_units).unwrap_or(MID_SIZED_APU);
        let (is_nvidia, matrix_unit) =
            (target.platform() == Platform::Cuda, MatrixUnit::of(target));
        let chip = |units| Chip::new(is_nvidia, matrix_unit, target.wave_size() as usize, units);
        Self {
            name: target.to_string(),
            target: Some(target.clone()),
            matrix_unit,
            attends_on_unit: matrix_unit != Some(MatrixUnit::Mixed),
            packs_halves: false,
            typical: chip(typical),
            actual: chip(compute_units.unwrap_or(typical)),
        }
    }
}

fn typical_units(target: &Target) -> Option<usize> {
    Some(match target.name() {
        "gfx1036" => 2,
        "gfx1153" => 4,
        "gfx902" | "gfx90c" | "gfx1033" | "gfx1152" => 8,
        "gfx1150" => 16,
        "gfx1200" => 32,
        "gfx1151" => 40,
        "gfx906" | "gfx1201" => 64,
        "gfx908" | "gfx90a" => 110,
        "sm_90" => 132,
        "gfx942" | "gfx950" => 228,
        // That goes for gfx900, gfx1030 and gfx1100 too, which APUs are often overridden to.
        _ if target.platform() == Platform::Rocm => MID_SIZED_APU,
        _ => return None,
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Chip {
    pub compute_units: usize,
    pub wave_size: usize,
    /// The bytes of shared memory, and the 32-bit registers, that the blocks on one unit divide.
    pub unit_shared_bytes: usize,
    pub unit_registers: usize,
    /// The `f32` multiply-adds that one unit can start in a cycle.
    pub unit_lanes: usize,
    /// The same on its matrix unit, for elements of one byte and of two.
    pub matrix_rates: [usize; 2],
    /// The cycles that it costs the whole chip to write a float to memory and read it back. Next to
    /// nothing with a large cache, but an APU has a small one in front of ordinary DRAM.
    pub spill_cycles: f64,
    /// What a launch that waits for the last one costs, beyond what it does in a graph of HIP or CUDA.
    pub barrier_cycles: f64,
}

impl Chip {
    /// One of NVIDIA's, or else one that is taken to be like AMD's.
    pub fn new(is_nvidia: bool, unit: Option<MatrixUnit>, wave_size: usize, units: usize) -> Self {
        let (unit_lanes, unit_shared_bytes) =
            if is_nvidia { (128, 228 << 10) } else { (64, 64 << 10) };
        // Some chips have half as many again, which is not counted on.
        let unit_registers = 1 << 16;
        let spill_cycles = if units <= 40 { 0.25 } else { 0.0 };
        let unit = unit.map(|unit| if is_nvidia { MatrixUnit::Mma } else { unit });
        let rate = |dtype| unit.map_or(0, |unit| unit.rate(dtype));
        let matrix_rates = [DType::I8, DType::F16].map(rate);
        Self {
            compute_units: units.max(1),
            wave_size,
            unit_shared_bytes,
            unit_registers,
            unit_lanes,
            matrix_rates,
            spill_cycles,
            barrier_cycles: 0.0,
        }
    }

    /// About how many threads it takes to hide the latency of memory.
    pub fn threads_to_fill(self) -> usize {
        self.compute_units * self.unit_lanes * 8
    }
}
