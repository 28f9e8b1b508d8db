//! From a model to a program: optimise, place each node, and have the devices make kernels.

use alloc::{sync::Arc, vec, vec::Vec};
use core::sync::atomic::AtomicUsize;

use hashbrown::HashMap;

use super::{
    Control, MAX_DEVICES, Placement, Program, Routine, Stage, Task, Work,
    schedule::{Scheduler, ShapeArithmetic},
    weights::WeightNeeds,
};
use crate::{
    Interrupt, Limits, Result,
    device::{Device, Kernel, Step},
    ensure, error,
    facts::Fact,
    graph::{Block, Graph, Node, Values},
    memory::Purpose,
    model::Model,
    passes,
    primitive::Primitive,
    store::Store,
    tensor::{DType, Layout, PerAxis, Shape},
};

/// The types as which elements of each size are copied.
pub(super) const COPY_TYPES: [DType; 4] = [DType::U8, DType::U16, DType::U32, DType::U64];

/// How a model is prepared.
#[derive(Clone, Copy, Debug)]
pub struct PrepareOptions {
    /// Whether nodes are fused.
    pub optimize: bool,
    /// Whether a step that the first device has no kernel for may run on the host.
    pub allow_fallback: bool,
    /// Whether kernels should save memory rather than time.
    pub lean: bool,
    /// What planning and running may be asked for.
    pub limits: Limits,
}

impl Default for PrepareOptions {
    fn default() -> Self {
        Self { optimize: true, allow_fallback: true, lean: false, limits: Limits::default() }
    }
}

impl Program {
    /// Prepares `model` for a device on the host, or for an accelerator followed by such a device.
    pub fn prepare(
        model: &Model,
        devices: &[Arc<dyn Device>],
        options: &PrepareOptions,
    ) -> Result<Arc<Self>> {
        Self::prepare_with(model, devices, options, None)
    }

    /// As [`Self::prepare`], with a `store` of what has been built before.
    pub fn prepare_with(
        model: &Model,
        devices: &[Arc<dyn Device>],
        options: &PrepareOptions,
        store: Option<&dyn Store>,
    ) -> Result<Arc<Self>> {
        let is_usable = devices.len() <= MAX_DEVICES
            && devices.last().is_some_and(|host| host.arena().is_on_host());
        ensure!(
            is_usable,
            BadOption,
            "a program needs a device on the host, after at most one other"
        );
        let budget = devices[0].arena().budget();
        let weights_before = budget.in_use(Purpose::Weights);

        let mut graph = model.graph.clone();
        passes::run(&mut graph, options.optimize);
        let Graph { values, root } = graph;
        let mut preparer = Preparer {
            devices,
            options,
            store,
            shape_arithmetic: ShapeArithmetic::find(&root, &values),
            homes: vec![0; values.count()],
            needs: WeightNeeds::default(),
            copiers: vec![Default::default(); devices.len()],
            placement: Vec::new(),
            values: &values,
        };
        let abandon = |_: &_| devices.iter().for_each(|device| device.abandon_preparing());
        let mut root = preparer.routine(root).inspect_err(abandon)?;
        root.connect(values.count());
        let mut returned = HashMap::new();
        for (index, &value) in root.outputs.iter().enumerate() {
            returned.entry(value).and_modify(|port| *port = None).or_insert(Some(index));
        }
        // In this order a device has one queue open at a time, as it has in a run.
        devices.iter().try_for_each(|device| device.finish_preparing(store))?;
        let weights = preparer.needs.fulfil(&values, devices)?;

        Ok(Arc::new(Self {
            signature: model.signature.clone(),
            devices: devices.to_vec(),
            root,
            returned,
            weights,
            weight_bytes: budget.in_use(Purpose::Weights).saturating_sub(weights_before),
            copiers: preparer.copiers,
            placement: preparer.placement,
            optimize: options.optimize,
            value_count: values.count(),
            limits: options.limits,
            plans_made: AtomicUsize::new(0),
        }))
    }
}

struct Preparer<'a> {
    devices: &'a [Arc<dyn Device>],
    options: &'a PrepareOptions,
    store: Option<&'a dyn Store>,
    values: &'a Values,
    shape_arithmetic: ShapeArithmetic,
    /// The device on which each value is made.
    homes: Vec<usize>,
    needs: WeightNeeds,
    copiers: Vec<[Option<Arc<dyn Kernel>>; 4]>,
    placement: Vec<Placement>,
}

impl Preparer<'_> {
    fn routine(&mut self, block: Block) -> Result<Routine> {
        let mut scheduler = Scheduler::default();
        for node in block.nodes {
            if node.blocks.is_empty() {
                let origin = node.origin.clone();
                let (task, device) = self.task(node).map_err(|error| error.at(origin))?;
                scheduler.add(task, device, self.values);
            } else {
                self.needs.keep_known(&node.inputs, self.values);
                scheduler.hand_over(&node.inputs, self.values);
                scheduler.push(Stage::Control(self.control(node)?));
            }
        }
        self.needs.keep_known(&block.outputs, self.values);
        scheduler.hand_over(&block.outputs, self.values);
        Ok(Routine {
            inputs: block.inputs,
            stages: scheduler.into_stages(),
            outputs: block.outputs,
        })
    }

    fn control(&mut self, mut node: Node) -> Result<Control> {
        let blocks = core::mem::take(&mut node.blocks);
        let routines =
            blocks.into_iter().map(|block| self.routine(block)).collect::<Result<_>>()?;
        let empty_stack = |fact: &Fact| {
            let sizes = fact.dims.iter().flatten().skip(1).map(|dim| dim.size().unwrap_or(0));
            let sizes: PerAxis<usize> = [0].into_iter().chain(sizes).collect();
            Ok(Layout::dense(fact.dtype, Shape::new(&sizes)?))
        };
        let empty_stacks =
            self.values.facts(&node.outputs).into_iter().map(empty_stack).collect::<Result<_>>()?;
        Ok(Control { node, routines, empty_stacks })
    }

    fn task(&mut self, node: Node) -> Result<(Task, usize)> {
        let (work, device) = match node.primitive {
            _ if self.shape_arithmetic.includes(&node) => (Work::Planned, 0),
            Primitive::View(_) => (Work::Arranged, self.homes[node.inputs[0].index()]),
            Primitive::Concat { .. } => (Work::Arranged, 0),
            _ => self.kernel(&node).map(|(kernel, device)| (Work::Launched(kernel), device))?,
        };
        let task = Task { node, work };
        if !matches!(task.work, Work::Planned) {
            for &value in task.device_inputs().iter().chain(&task.node.outputs) {
                self.ensure_copier(device, self.values[value].dtype)?;
            }
            if !matches!(task.node.primitive, Primitive::View(_)) {
                let (origin, primitive) = (task.node.origin.clone(), task.node.primitive.name());
                self.placement.push(Placement {
                    origin,
                    primitive,
                    device: self.devices[device].name().into(),
                });
            }
        }
        task.node.outputs.iter().for_each(|output| self.homes[output.index()] = device);
        self.needs.note(&task, device, self.values);
        Ok((task, device))
    }

    fn kernel(&self, node: &Node) -> Result<(Arc<dyn Kernel>, usize)> {
        let step = Step {
            primitive: &node.primitive,
            epilogue: node.epilogue.as_ref(),
            inputs: &self.values.facts(&node.inputs),
            outputs: &self.values.facts(&node.outputs),
            lean: self.options.lean,
            store: self.store,
            interrupt: &Interrupt::default(),
        };
        let allowed = if self.options.allow_fallback { self.devices } else { &self.devices[..1] };
        for (index, device) in allowed.iter().enumerate() {
            if let Some(kernel) = device.prepare(&step)? {
                return Ok((kernel, index));
            }
        }
        let (device, primitive, dtype) =
            (self.devices[0].name(), node.primitive.name(), step.inputs[0].dtype);
        Err(error!(
            Unsupported,
            "{device} has no kernel for this {primitive} of {dtype}, and no other device may run it"
        ))
    }

    fn ensure_copier(&mut self, device: usize, dtype: DType) -> Result<()> {
        let size_class = dtype.size().ilog2() as usize;
        if self.copiers[device][size_class].is_none() {
            let facts = &[&Fact::new(COPY_TYPES[size_class], None)];
            let step = Step {
                primitive: &Primitive::Copy,
                epilogue: None,
                inputs: facts,
                outputs: facts,
                lean: self.options.lean,
                store: self.store,
                interrupt: &Interrupt::default(),
            };
            self.copiers[device][size_class] = self.devices[device].prepare(&step)?;
        }
        Ok(())
    }
}
