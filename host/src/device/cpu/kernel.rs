//! A kernel as a closure that plans it, and what it asks of the planner.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::{Access, Kernel, Launch, Layouts},
    primitive::Padding,
    tensor::{Layout, Order},
};

/// Each field answers the method of [`Kernel`] that has its name.
pub struct CpuKernel {
    access: Access,
    required_order: Box<RequiredOrder>,
    output_order: Box<OutputOrder>,
    can_write: bool,
    with_padding: Option<Box<Padder>>,
    plan: Box<Planner>,
}

type RequiredOrder = dyn Fn(usize, &Layout) -> Option<Order> + Send + Sync;
type OutputOrder = dyn Fn(&[Layout], usize) -> Order + Send + Sync;
type Padder = dyn Fn(Padding) -> CpuKernel + Send + Sync;
type Planner = dyn Fn(&Layouts) -> Result<Box<dyn Launch>> + Send + Sync;

impl CpuKernel {
    /// One that reads aligned operands in any order, and writes a dense row-major output.
    pub fn new(plan: impl Fn(&Layouts) -> Result<Box<dyn Launch>> + Send + Sync + 'static) -> Self {
        Self {
            access: Access::Aligned,
            required_order: Box::new(|_, _| None),
            output_order: Box::new(|_, rank| Order::row_major(rank)),
            can_write: false,
            with_padding: None,
            plan: Box::new(plan),
        }
    }

    /// Lets operands lie at any address.
    pub fn unaligned(self) -> Self {
        Self { access: Access::Unaligned, ..self }
    }

    /// Has each operand copied into the `order` that is given for it, if any.
    pub fn reading(
        self,
        order: impl Fn(usize, &Layout) -> Option<Order> + Send + Sync + 'static,
    ) -> Self {
        Self { required_order: Box::new(order), ..self }
    }

    pub fn writing(
        self,
        order: impl Fn(&[Layout], usize) -> Order + Send + Sync + 'static,
    ) -> Self {
        Self { output_order: Box::new(order), ..self }
    }

    pub fn writing_with_gaps(self) -> Self {
        Self { can_write: true, ..self }
    }

    pub fn padded_by(self, with: impl Fn(Padding) -> Self + Send + Sync + 'static) -> Self {
        Self { with_padding: Some(Box::new(with)), ..self }
    }
}

impl Kernel for CpuKernel {
    fn access(&self, _: usize) -> Access {
        self.access
    }

    fn required_order(&self, operand: usize, layout: &Layout) -> Option<Order> {
        (self.required_order)(operand, layout)
    }

    fn output_order(&self, operands: &[Layout], rank: usize) -> Order {
        (self.output_order)(operands, rank)
    }

    fn can_write(&self, _: &Layout) -> bool {
        self.can_write
    }

    fn with_padding(&self, padding: Padding) -> Option<Arc<dyn Kernel>> {
        Some(Arc::new(self.with_padding.as_ref()?(padding)))
    }

    fn plan(self: Arc<Self>, layouts: &Layouts) -> Result<Box<dyn Launch>> {
        (self.plan)(layouts)
    }
}
