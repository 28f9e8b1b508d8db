//! The CPU device: SIMD kernels on a shared pool of threads. See `docs/internals/cpu.md`.
//!
//! Each layer uses only itself and those before it:
//!
//! 1. `span`, `blocks`, `matrices`, `number`, `simd`, `threads`, `machine`, `job`, `kernel` and `image`
//!    are the ground that kernels stand on.
//! 2. `copy`, `elementwise`, `stages`, `fold`, `search`, `resample`, `gemm` and `ranking`, in that
//!    order, are the engines that they share.
//! 3. Each other module is the kernels of a primitive or of a few like ones, except `peak`, which
//!    measures the processor. Some take others as their stages.
//!
//! Every loop that can be long asks the launch's [`Interrupt`](pumice_core::Interrupt), or within a
//! task the task's.
//!
//! Every primitive has a kernel here. Depends on `pumice_core`, and on `process` for its threads.

#![allow(unsafe_code, reason = "vector instructions, and memory that threads share")]
#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(unused, reason = "no instruction set reaches the kernels")
)]

mod append;
mod attention;
mod blocks;
mod conv;
mod copy;
mod determinant;
mod elementwise;
mod embedding;
mod fold;
mod fourier;
mod frame;
mod gemm;
mod generate;
mod grid_sample;
mod grouped;
mod image;
mod indexing;
mod int8_cost;
mod job;
mod kernel;
mod machine;
mod matmul;
mod matrices;
mod nms;
mod non_zero;
mod normalize;
mod number;
mod pad;
mod peak;
mod pool;
mod prefix_sum;
mod ranking;
mod recurrent;
mod reduce;
mod region_pool;
mod resample;
mod resize;
mod rotate;
mod rounding;
mod search;
mod simd;
mod softmax;
mod span;
mod stages;
mod threads;
mod top_k;
mod widened;

use std::sync::Arc;

pub use gemm::{MICROKERNELS, MicrokernelRow};
use pumice_core::{
    Result,
    compiled::Store,
    device::{Access, Capabilities, Device, Int8Filter, Kernel, Preparation, Step},
    ensure, error,
    facts::Fact,
    memory::Arena,
    portable,
    primitive::{Indexing, Primitive},
    tensor::DType,
};
pub use simd::Isa;
pub use threads::{Processors, default_threads};

use self::{gemm::Gemm, machine::Machine, simd::Unit, threads::ThreadPool};

/// Two such bands, with weights and what they are made from, fit the smallest APU's last cache.
const BAND_BYTES: usize = 1 << 20;

/// How a [`Cpu`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuOptions {
    /// The threads that work on a run, counting the caller's. Devices with the same number share
    /// them.
    pub threads: usize,
    /// The instruction set to use; `None` for the best that the processor has.
    pub isa: Option<Isa>,
    /// Where the pool's threads may run; `None` for wherever the thread that opens it may. The
    /// caller's own thread is left as it is.
    pub affinity: Option<Processors>,
}

impl Default for CpuOptions {
    fn default() -> Self {
        Self { threads: default_threads(), isa: None, affinity: None }
    }
}

/// The device that runs kernels tuned for the host's processor.
pub struct Cpu {
    arena: Arc<Arena>,
    machine: Option<Machine>,
}

impl Cpu {
    /// A device that computes in `arena`, which must be on the host.
    ///
    /// On a processor with none of the tuned instruction sets it runs the portable kernels. Asking
    /// for one that the processor lacks is an error.
    pub fn new(arena: Arc<Arena>, options: CpuOptions) -> Result<Self> {
        let (threads, most) = (options.threads, ThreadPool::MAX_THREADS);
        ensure!(
            (1..=most).contains(&threads),
            BadOption,
            "expected 1 to {most} threads, found {threads}"
        );
        ensure!(arena.is_on_host(), BadOption, "the CPU cannot reach the arena's memory");
        let isa = options.isa.or_else(Isa::detect);
        let machine = |isa| -> Result<Machine> {
            let unit = Unit::detect(isa)
                .ok_or_else(|| error!(DeviceUnavailable, "this processor does not have {isa}"))?;
            Ok(Machine { unit, pool: ThreadPool::shared(threads, options.affinity)? })
        };
        Ok(Self { arena, machine: isa.map(machine).transpose()? })
    }

    /// The instruction set in use; `None` if only portable kernels run.
    pub fn isa(&self) -> Option<Isa> {
        self.machine.as_ref().map(|machine| machine.unit.isa())
    }

    /// A matrix product, a convolution or a recurrent layer, if a microkernel serves its types.
    fn product(&self, machine: &Machine, step: &Step) -> Result<Option<Arc<dyn Kernel>>> {
        let mut operands = [step.inputs[0].dtype, step.inputs[1].dtype];
        if matches!(step.primitive, Primitive::Recurrent(_)) && operands[1].is_byte() {
            operands[0] = DType::U8;
        }
        let gemm = match step.inputs[1].quantized() {
            Some(_) => Gemm::quantized(machine.unit, step),
            None => {
                rounding::gemm(machine.unit, step).or_else(|| Gemm::new(machine.unit, operands))
            }
        };
        let Some(gemm) = gemm.map(Arc::new) else { return Ok(None) };
        match step.primitive {
            Primitive::Conv(conv) => conv::prepare(machine, &self.arena, step, conv, gemm),
            &Primitive::Recurrent(layer) => {
                recurrent::prepare(machine, &self.arena, step, layer, gemm).map(Some)
            }
            &Primitive::GroupedMatMul { groups } => {
                grouped::prepare(machine, &self.arena, step, groups, gemm)
            }
            _ => matmul::prepare(machine, &self.arena, step, gemm).map(Some),
        }
    }

    /// A product with quantised weights, or a gather from a quantised table, if those can stay so.
    fn quantized(&self, machine: &Machine, step: &Step) -> Result<Option<Arc<dyn Kernel>>> {
        let is_quantized = |operand: usize| step.inputs[operand].quantized().is_some();
        match *step.primitive {
            Primitive::Gather(Indexing::Slices(axis)) => {
                embedding::prepare(machine, &self.arena, step, axis)
            }
            _ if step.primitive.takes_weights() && !is_quantized(0) => {
                let kernel = self.product(machine, step)?;
                Ok(kernel.filter(|kernel| kernel.access(1) == Access::Packed))
            }
            _ => Ok(None),
        }
    }

    /// `None` only for a step that no ONNX operator asks for, such as a product of booleans.
    fn tuned(&self, machine: &Machine, step: &Step) -> Result<Option<Arc<dyn Kernel>>> {
        let is_f32 = |operands: usize| {
            step.inputs.iter().take(operands).all(|fact| fact.dtype == DType::F32)
        };
        let (machine, portable) = (machine.clone(), portable::kernel(step));
        Ok(Some(Arc::new(match *step.primitive {
            Primitive::Copy => copy::copy(machine),
            Primitive::Map(ref expr) => elementwise::map(machine, step, expr),
            Primitive::Iota => generate::iota(machine),
            Primitive::Progression => generate::progression(machine),
            Primitive::Triangles => generate::triangles(),
            Primitive::Rotate { interleaved } => rotate::rotate(machine, interleaved),
            Primitive::Nonce => generate::nonce(),
            Primitive::Random(distribution) => generate::random(machine, distribution),
            Primitive::Pad(mode) => pad::pad(machine, mode),
            Primitive::Gather(indexing) => indexing::gather(machine, indexing),
            Primitive::Scatter { combine: Some(op), .. } if !number::is_monoid(op) => {
                return Ok(None);
            }
            Primitive::Scatter { indexing, combine } => {
                indexing::scatter(machine, indexing, combine)
            }
            Primitive::Append => append::append(machine),
            Primitive::TopK { axis, largest } => top_k::top_k(machine, axis, largest),
            Primitive::NonZero => non_zero::non_zero(),
            Primitive::Nms => nms::nms(machine, portable),
            Primitive::MatMul
            | Primitive::GroupedMatMul { .. }
            | Primitive::Conv(_)
            | Primitive::Recurrent(_) => {
                let as_it_is = |step: &Step| self.product(&machine, step);
                let widened = |step: &Step| widened::prepare(machine.unit, step, as_it_is);
                let mut ways: [&dyn Fn(&Step) -> _; 2] = [&as_it_is, &widened];
                let rounds = rounding::gemm(machine.unit, step).is_some();
                ways.rotate_left((widened::is_preferred(step) && !rounds).into());
                return ways.iter().find_map(|way| way(step).transpose()).transpose();
            }
            Primitive::Attention(attributes) if is_f32(3) => {
                let plain = || Gemm::new(machine.unit, [DType::F32; 2]);
                let Some(gemm) = rounding::gemm(machine.unit, step).or_else(plain) else {
                    return Ok(None);
                };
                attention::attention(machine, gemm.into(), attributes)
            }
            Primitive::Fourier if is_f32(1) || step.inputs[0].dtype == DType::F64 => {
                fourier::fourier(machine)
            }
            Primitive::Attention { .. } | Primitive::Fourier => return Ok(None),
            Primitive::Softmax { axis, log } => softmax::softmax(machine, axis, log),
            Primitive::Normalize { axis, epsilon, center } => {
                normalize::normalize(machine, step, axis, epsilon, center)
            }
            Primitive::Reduce { op, keep_axes } => reduce::reduce(machine, op, keep_axes),
            Primitive::PrefixSum { op, exclusive, reverse } => {
                prefix_sum::prefix_sum(machine, op, exclusive, reverse)
            }
            Primitive::Determinant => determinant::determinant(machine),
            Primitive::Pool(ref pool) => pool::pool(machine, pool.clone()),
            Primitive::Resize(ref resize) => resize::resize(machine, resize.clone()),
            Primitive::GridSample(sample) => grid_sample::grid_sample(machine, sample),
            Primitive::RegionPool(pool) => region_pool::region_pool(machine, pool),
            Primitive::Frame(frame) => frame::frame(machine, frame),
            Primitive::Classical(_) => return Ok(Some(portable)),
            // These are planned, and never launched.
            Primitive::View(_)
            | Primitive::Shape
            | Primitive::Concat { .. }
            | Primitive::Sequence(_)
            | Primitive::Either
            | Primitive::If
            | Primitive::Loop => return Ok(None),
        })))
    }
}

impl Device for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    fn capabilities(&self) -> Capabilities {
        match self.machine {
            Some(_) => Capabilities::QUANTIZED_WEIGHTS | Capabilities::SHORTCUTS,
            None => Capabilities::empty(),
        }
    }

    fn begin<'a>(&'a self, _: Option<&'a dyn Store>) -> Box<dyn Preparation + 'a> {
        Box::new(|step: &Step| {
            if step.inputs.iter().any(|fact| fact.quantized().is_some()) {
                return self.machine.as_ref().map_or(Ok(None), |it| self.quantized(it, step));
            }
            let tuned = self.machine.as_ref().map_or(Ok(None), |it| self.tuned(it, step))?;
            if tuned.is_none() && self.machine.is_some() {
                let (primitive, dtype) = (step.primitive.name(), step.inputs[0].dtype);
                log::info!("a {primitive} of {dtype} takes a portable kernel, which is slow");
            }
            Ok(Some(tuned.unwrap_or_else(|| portable::kernel(step))))
        })
    }

    fn band_bytes(&self) -> Option<usize> {
        self.machine.as_ref().map(|_| BAND_BYTES)
    }

    fn int8_filter(&self) -> Option<Int8Filter> {
        self.machine.as_ref().map(|machine| int8_cost::filter(machine.unit))
    }

    fn has_lean_kernels(&self, values: &mut dyn Iterator<Item = &Fact>) -> bool {
        values.filter_map(Fact::constant).any(widened::is_widened_unless_lean)
    }
}
