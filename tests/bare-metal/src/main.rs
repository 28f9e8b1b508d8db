//! The core alone on a 32-bit microcontroller: loads the demo classifier from flash, runs it in a
//! static arena, and holds the answer against ONNX Runtime's.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::hint::black_box;

use cortex_m as _;
use cortex_m_semihosting::{debug, hprintln};
use embedded_alloc::LlffHeap;
use panic_semihosting as _;
use pumice_core::{
    ErrorKind, Result,
    device::Device,
    memory::{Arena, Budget, ExtendStrategy, SliceSource},
    model::Model,
    onnx::{self, NoExternalData},
    portable::Portable,
    program::{Context, PrepareOptions, Program},
    tensor::{Bytes, Tensor},
};
use static_cell::ConstStaticCell;

static MODEL: &[u8] = include_bytes!("../../demo/model.onnx");
static INPUT: &[u8] = include_bytes!("../../demo/test_data_set_0/input_0.pb");
static EXPECTED: &[u8] = include_bytes!("../../demo/test_data_set_0/output_0.pb");

/// For the graph and the plans. Tensors are in the arena, and weights stay in flash.
const HEAP_BYTES: usize = 256 << 10;
const ARENA_BYTES: usize = 96 << 10;

#[global_allocator]
static HEAP: LlffHeap = LlffHeap::empty();
static ARENA: ConstStaticCell<[u8; ARENA_BYTES]> = ConstStaticCell::new([0; ARENA_BYTES]);

#[cortex_m_rt::entry]
fn main() -> ! {
    // SAFETY: this runs once, before anything is allocated.
    unsafe {
        embedded_alloc::init!(HEAP, HEAP_BYTES);
    }
    starve();
    classify().unwrap_or_else(|error| panic!("{error}"));
    debug::exit(debug::EXIT_SUCCESS);
    unreachable!("the emulator has stopped")
}

fn classify() -> Result<()> {
    let source = Box::new(SliceSource::new(ARENA.take()));
    let arena = Arena::new(source, ExtendStrategy::SameAsRequested, Budget::new(None));
    let device: Arc<dyn Device> = Arc::new(Portable::new(arena.clone()));

    let model = Model::load(&Bytes::new(MODEL), &mut NoExternalData)?;
    let mut context =
        Context::new(Program::prepare(&model, &[device], &PrepareOptions::default())?)?;
    drop(model);

    context.run(&[tensor(INPUT)?.borrow()?])?;
    let (found, expected) = (context.output(0)?.to_vec::<f32>(), tensor(EXPECTED)?.to_vec::<f32>());
    hprintln!("probabilities: {:?}", found);
    hprintln!(
        "arena: {} bytes; heap: {} bytes",
        arena.statistics().total_allocated_bytes,
        HEAP.used()
    );

    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-3 * b.abs()),
        "expected {expected:?}"
    );
    Ok(())
}

/// Loads the model with ever more of the heap left, until that is enough.
fn starve() {
    let mut loads = (4 << 10..HEAP.free()).step_by(4 << 10).map(|left| {
        let taken = black_box(Vec::<u8>::with_capacity(HEAP.free() - left));
        let loaded = Model::load(&Bytes::new(MODEL), &mut NoExternalData).map(drop);
        drop(taken);
        (left, loaded.map_err(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory)))
    });
    let (least, _) = loads.find(|(_, loaded)| loaded.is_ok()).expect("the whole heap is enough");
    hprintln!("loading is refused with under {} bytes of heap", least);
}

fn tensor(file: &'static [u8]) -> Result<Tensor> {
    Ok(onnx::read_tensor(&Bytes::new(file))?.1)
}
