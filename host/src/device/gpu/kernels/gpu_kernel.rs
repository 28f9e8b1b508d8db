//! A step prepared for a GPU: the layouts that it takes, and how it is planned for them.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Access, Kernel, Launch, Layouts},
    tensor::{Layout, Order},
};

use crate::device::gpu::launch::Series;

type Planner = dyn Fn(&Layouts) -> Result<Box<dyn Launch>> + Send + Sync;
type OrderRule = dyn Fn(usize, &Layout) -> Option<Order> + Send + Sync;

/// The one [`Kernel`] of this back end. The methods of that trait say what the fields mean.
#[derive(Clone)]
pub struct GpuKernel {
    /// The operand that it has its own copy of.
    pub packed_operand: Option<usize>,
    pub required_order: Arc<OrderRule>,
    pub output_order: fn(&[Layout], usize) -> Order,
    pub output_gaps: OutputGaps,
    pub may_be_shared: bool,
    pub plan: Arc<Planner>,
}

/// The gaps that a kernel can leave in its output. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutputGaps {
    None,
    /// The same after the channels of each pixel.
    BetweenPixels,
    Any,
}

pub fn channels_last(_: &[Layout], rank: usize) -> Order {
    Order::channels_last(rank)
}

pub fn as_first_operand(operands: &[Layout], _: usize) -> Order {
    operands[0].order()
}

impl GpuKernel {
    /// One that reads any layout, and writes a dense row-major output.
    pub fn new(plan: impl Fn(&Layouts) -> Result<Series> + Send + Sync + 'static) -> Self {
        Self {
            packed_operand: None,
            required_order: Arc::new(|_, _| None),
            output_order: |_, rank| Order::row_major(rank),
            output_gaps: OutputGaps::None,
            may_be_shared: true,
            plan: Arc::new(move |layouts| Ok(Box::new(plan(layouts)?))),
        }
    }

    /// One that takes the same layouts but for gaps in the output, and has another `plan`.
    pub fn with_plan(
        self,
        plan: impl Fn(&Layouts) -> Result<Box<dyn Launch>> + Send + Sync + 'static,
    ) -> Self {
        Self { plan: Arc::new(plan), output_gaps: OutputGaps::None, ..self }
    }

    pub fn launch_for(&self, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        (self.plan)(layouts)
    }
}

impl Kernel for GpuKernel {
    fn access(&self, operand: usize) -> Access {
        if self.packed_operand == Some(operand) { Access::Packed } else { Access::Aligned }
    }

    fn required_order(&self, operand: usize, layout: &Layout) -> Option<Order> {
        (self.required_order)(operand, layout)
    }

    fn output_order(&self, operands: &[Layout], rank: usize) -> Order {
        (self.output_order)(operands, rank)
    }

    fn can_write(&self, layout: &Layout) -> bool {
        match self.output_gaps {
            OutputGaps::None => false,
            OutputGaps::BetweenPixels => layout.row_stride(1).is_some(),
            OutputGaps::Any => true,
        }
    }

    fn may_be_shared(&self) -> bool {
        self.may_be_shared
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        self.launch_for(layouts)
    }
}
