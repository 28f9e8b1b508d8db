//! Walks a program's stages as a run would, with shapes in the place of values.
//!
//! Where a run could go either way the walk goes both, and joins its paths again if they leave the
//! same shapes.

use alloc::{collections::BTreeMap, vec, vec::Vec};

use hashbrown::{HashMap, HashSet};

use super::{
    actions::{BlockName, Plan},
    program::{Program, total},
};
use crate::{
    Error, ErrorKind, Interrupt, Result,
    graph::Value,
    heap,
    memory::Buffer,
    primitive::Primitive,
    program::prepare::{Control, Routine, Segment, Stage},
    tensor::{DType, Layout, Shape, Tensor, per_axis},
};

/// The most paths that are followed at once, and the most trips of all loops together.
const MAX_PATHS: usize = 16;
const MAX_TRIPS: usize = 1 << 16;
/// A block that grows and keeps its elements may be held beside a new one of twice its size.
const GROWTH: usize = 3;

/// The size that each of a context's blocks can reach.
pub struct Forecast {
    pub demands: BTreeMap<BlockName, usize>,
}

impl Forecast {
    /// What all the blocks take of the budget.
    pub fn bytes(&self) -> usize {
        total(self.demands.values().copied())
    }
}

impl Program {
    /// For a run on inputs of these `shapes` that has so many bytes of `room`; `None` if sizes depend
    /// on their elements. `visit` is shown each plan that the run may follow.
    pub(in crate::program) fn forecast(
        &self,
        shapes: &[Shape],
        room: usize,
        visit: &mut dyn FnMut(&Segment, &Plan),
    ) -> Result<Option<Forecast>> {
        let (program, host) = (&self.prepared, self.prepared.host());
        let specs = &program.signature.inputs;
        let dtype = |index: usize| specs.get(index).map_or(DType::F32, |spec| spec.dtype);
        program.check_inputs(shapes.iter().enumerate().map(|(at, shape)| (dtype(at), shape)))?;
        heap::ensure_room(program.value_count * size_of::<SlotState>())?;
        let (demands, visited, key) = Default::default();
        let mut walk = Walk { program: self, room, visit, demands, visited, key, trips: 0 };
        let mut path = Path::default();
        for (index, &value) in program.root.inputs.iter().enumerate() {
            let shape = shapes.get(index).cloned().unwrap_or(Shape::EMPTY_VECTOR);
            path.define(value, Layout::dense(dtype(index), shape), None, host);
            if program.returned.contains_key(&value) {
                walk.provide(&path, value, 1);
            }
        }
        match walk.routine(&program.root, vec![path]) {
            Ok(_) => Ok(Some(Forecast { demands: walk.demands })),
            Err(Stop::Unforeseeable) => Ok(None),
            Err(Stop::Failed(error)) => Err(error),
        }
    }
}

enum Stop {
    Unforeseeable,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Paths = Result<Vec<Path>, Stop>;

/// What is known of a slot.
#[derive(Clone)]
struct SlotState {
    layout: Layout,
    known: Option<Tensor>,
    home: usize,
}

/// One way that a run may have gone so far.
#[derive(Clone, Default)]
struct Path {
    slots: HashMap<Value, SlotState>,
    /// For a slot that has exchanged its memory, the slots whose own it may now have.
    lenders: HashMap<Value, Vec<Value>>,
}

impl Path {
    fn define(&mut self, value: Value, layout: Layout, known: Option<Tensor>, home: usize) {
        self.slots.insert(value, SlotState { layout, known, home });
    }

    fn lenders<'a>(&'a self, value: &'a Value) -> &'a [Value] {
        self.lenders.get(value).map_or(core::slice::from_ref(value), |lenders| lenders)
    }

    /// Gives `target` the value of `source`, and has the two trade their memory.
    fn hand_on(&mut self, target: Value, source: Value) {
        let lenders = [source, target].map(|value| self.lenders(&value).to_vec());
        self.lenders.extend([target, source].into_iter().zip(lenders));
        self.slots.insert(target, self.slots[&source].clone());
    }

    fn integer(&self, value: Value) -> Option<i64> {
        Some(self.slots[&value].known.as_ref()?.item()?.to_i64())
    }

    /// Takes in an `other` path, if the `results` that the two leave are alike.
    fn join(&mut self, other: &Self, results: &[Value]) -> bool {
        let is_alike = |value: &Value| {
            let [own, its] = [&*self, other].map(|path| &path.slots[value]);
            (&own.layout, own.home) == (&its.layout, its.home)
        };
        if !results.iter().all(is_alike) {
            return false;
        }
        for value in results {
            let its = other.slots[value].known.as_ref();
            if let Some(own) = self.slots.get_mut(value) {
                own.known.take_if(|own| its.is_none_or(|its| **own.bytes() != **its.bytes()));
            }
        }
        let moved: Vec<Value> = self.lenders.keys().chain(other.lenders.keys()).copied().collect();
        for value in moved {
            let mut both = [self.lenders(&value), other.lenders(&value)].concat();
            both.sort_unstable();
            both.dedup();
            self.lenders.insert(value, both);
        }
        true
    }
}

/// Adds `path` to `paths`, which have all just made these `results`.
fn add_path(paths: &mut Vec<Path>, path: Path, results: &[Value]) -> Result<(), Stop> {
    if !paths.iter_mut().any(|other| other.join(&path, results)) {
        paths.push(path);
    }
    if paths.len() > MAX_PATHS { Err(Stop::Unforeseeable) } else { Ok(()) }
}

struct Walk<'a> {
    program: &'a Program,
    room: usize,
    visit: &'a mut dyn FnMut(&Segment, &Plan),
    demands: BTreeMap<BlockName, usize>,
    /// The plans that `visit` has been shown.
    visited: HashSet<usize>,
    key: Vec<u8>,
    trips: usize,
}

impl Walk<'_> {
    fn routine(&mut self, routine: &Routine, mut paths: Vec<Path>) -> Paths {
        for stage in &routine.stages {
            let mut next = Vec::new();
            for mut path in paths {
                match stage {
                    Stage::Segment(segment) => {
                        self.segment(segment, &mut path)?;
                        next.push(path);
                    }
                    Stage::Control(control) => next.extend(match control.node.primitive {
                        Primitive::If => self.branch(control, path)?,
                        Primitive::Loop => self.repeat(control, path)?,
                        _ => return Err(Stop::Unforeseeable),
                    }),
                }
            }
            if next.len() > MAX_PATHS {
                return Err(Stop::Unforeseeable);
            }
            paths = next;
        }
        Ok(paths)
    }

    #[inline(never)]
    fn segment(&mut self, segment: &Segment, path: &mut Path) -> Result<(), Stop> {
        let slots = &path.slots;
        if segment.imports.iter().any(|it| it.in_key && slots[&it.value].known.is_none()) {
            return Err(Stop::Unforeseeable);
        }
        let imports = segment.imports.iter().map(|import| {
            let SlotState { layout, known, .. } = &slots[&import.value];
            let known = known.as_ref().filter(|_| import.in_key);
            (layout, known.map(|known| Buffer::from_slice(known.bytes())))
        });
        let never = &Interrupt::default();
        let plan = self.program.plan(segment, imports, self.room, &mut self.key, never)?;
        if self.visited.insert(plan.id) {
            (self.visit)(segment, &plan);
        }
        let missing = |value| {
            let SlotState { layout, home, .. } = &slots[&value];
            (*home != segment.device).then(|| layout.dense_bytes())
        };
        plan.demands(segment, missing, |_| false)
            .for_each(|(name, bytes)| self.demand(path, name, bytes));
        for export in &plan.exports {
            let mut grows = false;
            if let Some(import) = export.takes_over {
                grows = export.layout.dense_bytes() > path.slots[&import].layout.dense_bytes();
                path.hand_on(export.value, import);
            }
            path.define(export.value, export.layout.clone(), export.known.clone(), export.home);
            self.provide(path, export.value, if grows { GROWTH } else { 1 });
        }
        Ok(())
    }

    fn branch(&mut self, Control { node, routines, .. }: &Control, path: Path) -> Paths {
        let (condition, mut paths, mut refusal) =
            (self.read(&path, node.inputs[0]), Vec::new(), None);
        for (routine, is_first) in routines.iter().zip([true, false]) {
            if condition.is_some_and(|condition| (condition != 0) != is_first) {
                continue;
            }
            heap::ensure_room(2 * path.slots.len() * size_of::<SlotState>())?;
            match self.routine(routine, vec![path.clone()]) {
                // No run that succeeds takes this branch with these shapes.
                Err(Stop::Failed(error)) if error.kind() == ErrorKind::BadInput => {
                    refusal = Some(error)
                }
                ends => {
                    for mut end in ends? {
                        self.assign(&mut end, &node.outputs, &routine.outputs, &routine.last_uses);
                        add_path(&mut paths, end, &node.outputs)?;
                    }
                }
            }
        }
        refusal.filter(|_| paths.is_empty()).map_or(Ok(paths), |error| Err(error.into()))
    }

    fn repeat(&mut self, control: &Control, mut path: Path) -> Paths {
        let Control { node, routines, last_uses, empty_stacks } = control;
        let (invariants, body, initial) = (&routines[0], &routines[1], &node.inputs[2..]);
        let (carried, stacks) = node.outputs.split_at(initial.len());
        for (&stack, empty) in stacks.iter().zip(&empty_stacks[initial.len()..]) {
            path.define(stack, empty.clone(), None, self.program.prepared.host());
        }
        self.assign(&mut path, carried, initial, &last_uses[2..]);
        let limit = self.read(&path, node.inputs[0]).ok_or(Stop::Unforeseeable)?;
        let (mut paths, mut ended, mut condition) = (vec![path], Vec::new(), node.inputs[1]);
        for trip in 0..limit {
            let mut next = Vec::new();
            for path in paths {
                match self.read(&path, condition) {
                    Some(0) => add_path(&mut ended, path, &node.outputs)?,
                    None if limit > MAX_TRIPS as i64 => return Err(Stop::Unforeseeable),
                    _ if trip == 0 => next.extend(self.routine(invariants, vec![path])?),
                    _ => next.push(path),
                }
            }
            paths = Vec::new();
            self.trips += next.len();
            if self.trips > MAX_TRIPS {
                return Err(Stop::Unforeseeable);
            } else if next.is_empty() {
                break;
            }
            next.iter_mut().for_each(|path| self.begin_trip(path, body, carried, trip));
            for mut path in self.routine(body, next)? {
                self.end_trip(&mut path, body, [carried, stacks])?;
                paths.push(path);
            }
            condition = body.outputs[0];
        }
        paths.into_iter().try_for_each(|path| add_path(&mut ended, path, &node.outputs))?;
        Ok(ended)
    }

    #[inline(never)]
    fn begin_trip(&mut self, path: &mut Path, body: &Routine, carried: &[Value], trip: i64) {
        let (number, host) = (Tensor::scalar(DType::I64, trip), self.program.prepared.host());
        path.define(body.inputs[0], number.layout().clone(), Some(number), host);
        self.provide(path, body.inputs[0], 1);
        body.inputs[1..]
            .iter()
            .zip(carried)
            .for_each(|(&input, &value)| path.hand_on(input, value));
    }

    #[inline(never)]
    fn end_trip(&mut self, path: &mut Path, body: &Routine, outputs: [&[Value]; 2]) -> Result<()> {
        let [carried, stacks] = outputs;
        let (results, slices) = body.outputs[1..].split_at(carried.len());
        for (stack, slice) in stacks.iter().zip(slices) {
            let (so_far, added) = (&path.slots[stack], &path.slots[slice]);
            let (trips, shape) = (so_far.layout.shape[0], added.layout.shape.iter().copied());
            let shape = Shape::new(&per_axis([trips + 1].into_iter().chain(shape))?)?;
            let home = if trips == 0 { added.home } else { so_far.home };
            path.define(*stack, Layout::dense(added.layout.dtype, shape), None, home);
            self.provide(path, *stack, GROWTH);
        }
        self.assign(path, carried, results, &body.last_uses[1..]);
        Ok(())
    }

    /// The integer in a slot, if that is known. A run would fetch it to the host.
    fn read(&mut self, path: &Path, value: Value) -> Option<i64> {
        let (slot, host) = (&path.slots[&value], self.program.prepared.host());
        if slot.home != host {
            self.demand(path, BlockName::slot(value, host), slot.layout.dense_bytes());
        }
        path.integer(value)
    }

    #[inline(never)]
    fn assign(
        &mut self,
        path: &mut Path,
        targets: &[Value],
        sources: &[Value],
        last_uses: &[bool],
    ) {
        for at in (0..targets.len()).rev() {
            if last_uses[at] {
                path.hand_on(targets[at], sources[at]);
            } else {
                path.slots.insert(targets[at], path.slots[&sources[at]].clone());
                self.provide(path, targets[at], 1);
            }
        }
    }

    /// Notes that `value` takes so many `times` its size at its home.
    fn provide(&mut self, path: &Path, value: Value, times: usize) {
        let SlotState { layout, home, .. } = &path.slots[&value];
        self.demand(
            path,
            BlockName::slot(value, *home),
            layout.dense_bytes().saturating_mul(times),
        );
    }

    fn demand(&mut self, path: &Path, name: BlockName, bytes: usize) {
        let mut raise = |value| {
            let most = self.demands.entry(BlockName { value, ..name }).or_default();
            *most = bytes.max(*most);
        };
        match &name.value {
            Some(value) => path.lenders(value).iter().for_each(|&lender| raise(Some(lender))),
            None => raise(None),
        }
    }
}
