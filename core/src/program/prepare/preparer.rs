//! From a model to a program: place each node, and have the devices make kernels.

use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::mem;

use hashbrown::HashMap;

use super::{
    liveness::mark_last_uses,
    motion,
    prepared::{COPY_TYPES, Placement, Prepared},
    schedule::{Scheduler, ShapeArithmetic},
    stages::{Control, Import, MAX_DEVICES, Routine, Stage, Task, Work},
    twins::{Likeness, Placed, Twins},
    weights::WeightNeeds,
};
use crate::{
    Interrupt, Limits, Result, Stack,
    device::{Capabilities, Device, Kernel, Preparation, Step},
    ensure, error,
    facts::{Contents, Fact},
    graph::{Block, Graph, Node, Value, Values},
    heap::Headroom,
    memory::Purpose,
    model::Model,
    primitive::Primitive,
    store::Store,
    tensor::{DType, Layout, PerAxis, Shape},
};

/// The rough cycles of preparing a node, apart from packing.
const NODE_CYCLES: usize = 10_000;
/// A bound on the heap that a kernel keeps, and that it takes for each entry of a constant's axes.
const KERNEL_BYTES: usize = 128 * size_of::<usize>();
const AXIS_ENTRY_BYTES: usize = 32;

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
    /// That of the preparing thread.
    pub stack: Stack,
}

impl Default for PrepareOptions {
    fn default() -> Self {
        let (limits, stack) = Default::default();
        Self { optimize: true, allow_fallback: true, lean: false, limits, stack }
    }
}

impl Prepared {
    pub fn new(
        Model { signature, graph, .. }: Model,
        devices: &[Arc<dyn Device>],
        preparations: Vec<Box<dyn Preparation + '_>>,
        options: &PrepareOptions,
        store: Option<&dyn Store>,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        let is_usable = devices.len() <= MAX_DEVICES
            && devices.len() == preparations.len()
            && devices.last().is_some_and(|host| host.arena().is_on_host());
        ensure!(
            is_usable,
            BadOption,
            "a program needs a device on the host, after at most one other"
        );
        let budget = devices[0].arena().budget();
        let weights_before = budget.in_use(Purpose::Weights);

        graph.check_stack(options.stack)?;
        graph.check_heap(1)?;
        let Graph { values, root } = graph;
        let value_count = values.count();
        let mut uses = vec![0; value_count];
        root.for_each_use(&mut |value| uses[value.index()] += 1);
        let reads_input = root.inputs.iter().map(|input| uses[input.index()] > 0).collect();
        let mut preparer = Preparer {
            devices,
            preparations,
            options,
            copy_step: Step { lean: options.lean, store, ..Step::new(&Primitive::Copy, interrupt) },
            interrupt,
            headroom: Headroom::default(),
            uses,
            shape_arithmetic: ShapeArithmetic::find(&root, &values),
            homes: vec![0; value_count],
            needs: WeightNeeds::default(),
            twins: Twins::default(),
            copiers: vec![Default::default(); devices.len()],
            placement: Vec::new(),
            values,
        };
        interrupt.check()?;
        preparer.values.all().for_each(|value| preparer.drop_if_unused(value));
        let mut root = preparer.routine(root)?;
        let segment_count = root.connect(value_count);
        mark_last_uses(&mut root, value_count);
        let mut returned = HashMap::new();
        for (index, &value) in root.outputs.iter().enumerate() {
            returned.entry(value).and_modify(|index| *index = None).or_insert(Some(index));
        }
        // In this order a device has one queue open at a time, as it has in a run.
        preparer.preparations.into_iter().try_for_each(Preparation::finish)?;
        let weights = preparer.needs.fulfil(devices, interrupt)?;

        Ok(Self {
            signature,
            devices: devices.to_vec(),
            root,
            returned,
            reads_input,
            weights,
            weight_bytes: budget.in_use(Purpose::Weights).saturating_sub(weights_before),
            copiers: preparer.copiers,
            placement: preparer.placement,
            optimize: options.optimize,
            value_count,
            limits: options.limits,
            segment_count,
        })
    }
}

struct Preparer<'a> {
    devices: &'a [Arc<dyn Device>],
    /// One for each device.
    preparations: Vec<Box<dyn Preparation + 'a>>,
    options: &'a PrepareOptions,
    /// A copy of no type yet, with the settings that every step has.
    copy_step: Step<'a>,
    interrupt: &'a Interrupt<'a>,
    headroom: Headroom,
    values: Values,
    /// How often each value is used by the nodes that are yet to be prepared.
    uses: Vec<usize>,
    shape_arithmetic: ShapeArithmetic,
    /// The device on which each value is made.
    homes: Vec<usize>,
    needs: WeightNeeds,
    twins: Twins,
    copiers: Vec<[Option<Arc<dyn Kernel>>; 4]>,
    placement: Vec<Placement>,
}

impl Preparer<'_> {
    /// This recurses, so all that it can is kept out of its frame.
    fn routine(&mut self, mut block: Block) -> Result<Routine> {
        let mut scheduler = Box::<Scheduler>::default();
        let prologue =
            motion::hoist_prologue(&mut block.nodes, &|node| self.shape_arithmetic.includes(node));
        for (at, mut node) in block.nodes.into_iter().enumerate() {
            if at == prologue {
                self.hand_over(&[], &mut scheduler)?;
            }
            if !node.primitive.is_control() {
                self.add_task(node, &mut scheduler)?;
                continue;
            }
            self.options.stack.ensure_room(0)?;
            self.hand_over(&node.inputs, &mut scheduler)?;
            let blocks = self.take_blocks(&mut node)?;
            let mut routines = Vec::with_capacity(blocks.len());
            for block in blocks {
                routines.push(self.routine(block)?);
            }
            self.add_control(node, routines, &mut scheduler)?;
        }
        self.hand_over(&block.outputs, &mut scheduler)?;
        let (inputs, outputs) = (block.inputs, block.outputs);
        Ok(Routine { inputs, stages: scheduler.stages, outputs, last_uses: Vec::new() })
    }

    /// The blocks that become the routines of `node`.
    #[inline(never)]
    fn take_blocks(&mut self, node: &mut Node) -> Result<Vec<Block>> {
        let mut blocks = mem::take(&mut node.blocks);
        let mut uses = 0;
        blocks.iter().for_each(|block| block.for_each_use(&mut |_| uses += 1));
        let nodes = blocks.iter().map(|block| block.nodes.len()).sum::<usize>();
        self.headroom
            .take_briefly(3 * nodes * size_of::<Node>() + uses * 8 * size_of::<usize>())?;
        if node.primitive == Primitive::Loop {
            let invariants = motion::take_invariants(&mut blocks[0]);
            blocks.insert(0, invariants);
        }
        blocks.iter_mut().for_each(motion::reorder);
        Ok(blocks)
    }

    #[inline(never)]
    fn add_task(&mut self, node: Node, scheduler: &mut Scheduler) -> Result<()> {
        self.interrupt.spend(NODE_CYCLES)?;
        self.make_room(&node.inputs)?;
        self.headroom.take(size_of::<Task>() + size_of::<Placement>())?;
        let constants = || node.inputs.iter().filter_map(|&input| self.values[input].constant());
        // An empty constant has no entries, however long its other axes are.
        let filled = constants().filter(|tensor| !tensor.bytes().is_empty());
        let axis_entries = filled.flat_map(|tensor| tensor.shape().iter().copied());
        let scratch_bytes = axis_entries.max().unwrap_or(0).saturating_mul(AXIS_ENTRY_BYTES);
        // Packing may widen a byte to four, and pad it.
        let packed_sizes = constants().map(|tensor| tensor.bytes().len().saturating_mul(64));
        let packed_bytes = packed_sizes.fold(0, usize::saturating_add);
        let scratch_bytes = if node.primitive.takes_weights() { scratch_bytes } else { 0 };
        let kernel_bytes = KERNEL_BYTES + Likeness::bytes(&node);
        self.headroom.take_apart(kernel_bytes.saturating_add(scratch_bytes))?;

        let origin = node.origin.clone();
        let (task, device) = self.task(node).map_err(|error| error.at(origin))?;
        // A stop leaves weights half packed.
        self.interrupt.outcome()?;
        self.headroom.note_taken(packed_bytes)?;
        let inputs = task.node.inputs.clone();
        let stages = scheduler.stages.len();
        scheduler.add(task, device, &self.values);
        if scheduler.stages.len() > stages {
            self.make_room_for_stage()?;
        }
        self.count_off(&inputs);
        Ok(())
    }

    /// Ends the open segment, for control flow or a caller that takes the `needed` values.
    #[inline(never)]
    fn hand_over(&mut self, needed: &[Value], scheduler: &mut Scheduler) -> Result<()> {
        self.make_room(needed)?;
        self.make_room_for_stage()?;
        self.needs.keep_known(needed, &self.values);
        scheduler.hand_over(needed, &self.values);
        self.count_off(needed);
        Ok(())
    }

    /// Makes sure of the heap for noting that a segment takes these `inputs`.
    fn make_room(&mut self, inputs: &[Value]) -> Result<()> {
        let constants = inputs.iter().filter(|&&input| self.values[input].is_constant());
        self.headroom.take_apart(constants.count() * WeightNeeds::BYTES)?;
        self.headroom.take(inputs.len() * 4 * size_of::<Import>())
    }

    /// Makes sure of the heap for a stage, and for the shortest list of tasks.
    fn make_room_for_stage(&mut self) -> Result<()> {
        self.headroom.take_apart(4 * size_of::<Task>())?;
        self.headroom.take(size_of::<Stage>())
    }

    fn count_off(&mut self, used: &[Value]) {
        for &value in used {
            self.uses[value.index()] -= 1;
            self.drop_if_unused(value);
        }
    }

    /// Keeps a weight and its packed copy from both staying in memory. `needs` has what must stay.
    fn drop_if_unused(&mut self, value: Value) {
        if self.uses[value.index()] == 0 {
            self.values[value].contents = Contents::Unknown;
        }
    }

    #[inline(never)]
    fn add_control(
        &mut self,
        node: Node,
        routines: Vec<Routine>,
        scheduler: &mut Scheduler,
    ) -> Result<()> {
        self.make_room_for_stage()?;
        self.headroom.take_apart(2 * node.outputs.len() * size_of::<Layout>())?;
        let empty_stack = |fact: &Fact| {
            let sizes = fact.dims.iter().flatten().skip(1).map(|dim| dim.size().unwrap_or(0));
            let sizes: PerAxis<usize> = [0].into_iter().chain(sizes).collect();
            Ok(Layout::dense(fact.dtype, Shape::new(&sizes)?))
        };
        let empty_stacks =
            self.values.facts(&node.outputs).into_iter().map(empty_stack).collect::<Result<_>>()?;
        let control = Control { node, routines, last_uses: Vec::new(), empty_stacks };
        scheduler.stages.push(Stage::Control(control));
        Ok(())
    }

    fn task(&mut self, node: Node) -> Result<(Task, usize)> {
        let (work, device) = match node.primitive {
            _ if self.shape_arithmetic.includes(&node) => (Work::Planned, 0),
            Primitive::View(_) => (Work::Arranged, self.homes[node.inputs[0].index()]),
            Primitive::Concat { .. } => (Work::Arranged, 0),
            _ => self.kernel(&node).map(|(kernel, device)| (Work::Launched(kernel), device))?,
        };
        let weights = node.inputs.get(1).and_then(|&input| self.values[input].quantized());
        let quantized_bytes = weights.map(|it| it.packed_bytes());
        let task = Task { node, work, step: self.placement.len() as u32, quantized_bytes };
        if !matches!(task.work, Work::Planned) {
            for &value in task.device_inputs().iter().chain(&task.node.outputs) {
                self.ensure_copier(device, self.values[value].dtype)?;
            }
            if !matches!(task.node.primitive, Primitive::View(_)) {
                let (origin, primitive) = (task.node.origin.clone(), task.node.primitive.name());
                let device = self.devices[device].name().into();
                let is_portable = matches!(&task.work, Work::Launched(it) if it.is_portable());
                self.placement.push(Placement { origin, primitive, device, is_portable });
            }
        }
        task.node.outputs.iter().for_each(|output| self.homes[output.index()] = device);
        self.needs.note(&task, device, &self.values);
        Ok((task, device))
    }

    fn kernel(&mut self, node: &Node) -> Result<Placed> {
        let likeness = Likeness::of(node, &self.values);
        if let Some(placed) = likeness.as_ref().and_then(|likeness| self.twins.find(likeness)) {
            return Ok(placed);
        }
        let allowed = if self.options.allow_fallback { self.devices.len() } else { 1 };
        for device in 0..allowed {
            if let Some(kernel) = self.kernel_on(node, device)? {
                let placed = (kernel, device);
                if let Some(likeness) = likeness {
                    self.twins.note(likeness, &placed, &self.uses);
                }
                return Ok(placed);
            }
        }
        let (device, primitive, dtype) =
            (self.devices[0].name(), node.primitive.name(), self.values[node.inputs[0]].dtype);
        Err(error!(
            Unsupported,
            "{device} has no kernel for this {primitive} of {dtype}, and no other device may run it"
        ))
    }

    fn kernel_on(&mut self, node: &Node, device: usize) -> Result<Option<Arc<dyn Kernel>>> {
        if node.inputs.iter().any(|&input| self.values[input].quantized().is_some()) {
            if self.devices[device].capabilities().contains(Capabilities::QUANTIZED_WEIGHTS)
                && let Some(kernel) = self.offer(node, device)?
            {
                return Ok(Some(kernel));
            }
            self.widen(&node.inputs)?;
        }
        self.offer(node, device)
    }

    fn offer(&mut self, node: &Node, device: usize) -> Result<Option<Arc<dyn Kernel>>> {
        let inputs = &self.values.facts(&node.inputs);
        let outputs = &self.values.facts(&node.outputs);
        let (primitive, epilogue) = (&node.primitive, node.epilogue.as_ref());
        let step = Step { primitive, epilogue, inputs, outputs, half: node.half, ..self.copy_step };
        self.preparations[device].prepare(&step)
    }

    /// Works out the quantised constants among `inputs`, which then count as any weights do.
    fn widen(&mut self, inputs: &[Value]) -> Result<()> {
        for &input in inputs {
            let Some(quantized) = self.values[input].quantized() else { continue };
            let tensor = quantized.dequantize(self.interrupt)?;
            self.headroom.note_taken(tensor.bytes().len())?;
            self.values[input].contents = Contents::Constant(tensor);
        }
        Ok(())
    }

    fn ensure_copier(&mut self, device: usize, dtype: DType) -> Result<()> {
        let size_class = dtype.size().ilog2() as usize;
        if self.copiers[device][size_class].is_none() {
            let facts = &[&Fact::new(COPY_TYPES[size_class], None)];
            let step = Step { inputs: facts, outputs: facts, ..self.copy_step };
            self.copiers[device][size_class] = self.preparations[device].prepare(&step)?;
        }
        Ok(())
    }
}
