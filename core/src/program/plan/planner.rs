//! Plans a segment: evaluates its shape arithmetic, chooses layouts, and has kernels pick variants.

use alloc::{sync::Arc, vec, vec::Vec};

use hashbrown::{HashMap, HashSet};

use super::{
    actions::{Action, Call, Export, Place, Plan},
    bands,
    concatenation::{self, Join},
    lifetimes,
    memo::{Key, Memo, Outcome},
    offsets::{self, Temp},
    values::{Given, Located, ValueEntry, ValueTable},
    waves,
};
use crate::{
    Interrupt, Result,
    device::{Access, Kernel, Launch, Layouts},
    error,
    facts::Fact,
    graph::{Allowance, Node, Value, shape_tensor},
    heap::Headroom,
    primitive::{Primitive, View},
    program::prepare::{COPY_TYPES, Import, Prepared, Segment, Task, Work},
    tensor::{DType, Layout, Order, Shape, Tensor, resolve_axis},
};

/// The rough cycles of planning a task or a copy.
const TASK_CYCLES: usize = 10_000;
/// Bounds on the heap that a call takes apart from its layouts, and an action apart from its places.
const CALL_BYTES: usize = size_of::<Call>() + 96 * size_of::<usize>();
const ACTION_BYTES: usize = size_of::<(Action, Temp, Temp, Temp, Temp)>();

pub fn plan(
    program: &Prepared,
    segment: &Segment,
    imports: Vec<Given>,
    (id, lean): (usize, bool),
    memo: &mut Option<Memo>,
    interrupt: &Interrupt,
) -> Result<Plan> {
    let (tasks, given) = (segment.tasks.len(), imports.len() + segment.exports.len());
    let usual_task = 3 * Memo::ENTRY_BYTES + CALL_BYTES + ACTION_BYTES + 3 * size_of::<Layout>();
    let entries = 2 * given + memo.as_ref().map_or(0, Memo::entries);
    let mut headroom = Headroom::expecting(tasks * usual_task + entries * Memo::ENTRY_BYTES)?;
    headroom.take(4 * tasks * size_of::<(Value, ValueEntry)>() + entries * Memo::ENTRY_BYTES)?;
    let (memo, last_reads) = (memo.get_or_insert_with(|| Memo::new(segment)), last_reads(segment));
    let mut planner = Planner {
        headroom,
        program,
        device: segment.device,
        lean,
        interrupt,
        task: 0,
        values: ValueTable::new(segment, imports, &program.weights, memo, !last_reads.is_empty())?,
        facts: Vec::new(),
        actions: Vec::with_capacity(segment.tasks.len() / 2),
        temps: Vec::with_capacity(segment.tasks.len()),
        allowance: Allowance::new(program.limits.folded_size),
        joins: Vec::new(),
        adopted: Vec::new(),
        last_reads,
    };
    planner.adopt(&segment.imports);
    for (index, task) in segment.tasks.iter().enumerate() {
        planner.task = index;
        planner.add(task).map_err(|error| error.at(&task.node.origin))?;
    }
    let mut exports = planner.export(&segment.exports)?;
    let Planner { mut actions, mut temps, values, joins, mut headroom, .. } = planner;
    let literals = values.into_literals();
    if program.optimize {
        concatenation::in_place(&joins, &mut actions, &mut temps, lean)?;
    }
    if let Some(bytes) = program.devices[segment.device].band_bytes().filter(|_| program.optimize) {
        let make_room = &mut |layouts: &[Layout]| {
            interrupt.spend(TASK_CYCLES)?;
            headroom.take(CALL_BYTES + 2 * ACTION_BYTES + 2 * size_of_val(layouts))
        };
        bands::cut_chains(&segment.tasks, (&mut actions, &mut temps), (bytes, lean), make_room)?;
    }
    lifetimes::find_updates(segment, &actions, &mut exports);
    lifetimes::measure(&actions, &mut temps);
    lifetimes::work_in_place(&mut actions, &mut temps);
    if program.devices[segment.device].overlaps_steps() && program.optimize && !lean {
        let places = actions.iter().map(|action| action.places.len()).sum::<usize>();
        headroom.take_briefly(actions.len() * ACTION_BYTES + places * waves::PLACE_BYTES)?;
        waves::arrange(&segment.tasks, &mut actions, &mut temps);
    }
    let block_bytes = offsets::reassign(&mut temps, literals.len(), &mut memo.temps);
    Ok(Plan { id, actions, temps, block_bytes, literals, exports })
}

/// The last task that reads each value on the device, if some task may update a temporary in place.
fn last_reads(segment: &Segment) -> HashMap<Value, usize> {
    let (mut last_reads, mut updates) =
        (HashMap::new(), segment.tasks.iter().filter(|it| it.is_update()));
    let kept = segment.imports.iter().filter(|import| !import.is_last_use);
    let kept: HashSet<Value> = kept.map(|import| import.value).collect();
    if updates.any(|update| !kept.contains(&update.node.inputs[0])) {
        let reads = segment.tasks.iter().map(Task::device_inputs).chain([&segment.exports[..]]);
        for (task, values) in reads.enumerate() {
            last_reads.extend(values.iter().map(|&value| (value, task)));
        }
    }
    last_reads
}

struct Planner<'a> {
    program: &'a Prepared,
    device: usize,
    lean: bool,
    interrupt: &'a Interrupt<'a>,
    task: usize,
    values: ValueTable<'a>,
    /// The inputs of the task at hand; kept for its memory.
    facts: Vec<Fact>,
    actions: Vec<Action>,
    temps: Vec<Temp>,
    /// For shape arithmetic.
    allowance: Allowance,
    joins: Vec<Join>,
    /// The imports that the first temporaries stand for, and their bytes.
    adopted: Vec<(Value, usize)>,
    last_reads: HashMap<Value, usize>,
    headroom: Headroom,
}

impl Planner<'_> {
    /// Treats as temporaries the imports that nothing else needs. They stay in their slots.
    fn adopt(&mut self, imports: &[Import]) {
        for import in imports.iter().filter(|import| import.on_device && import.is_last_use) {
            let located = self.temp(self.values.layout(import.value).clone());
            self.adopted.push((import.value, located.layout.dense_bytes()));
            self.values.relocate(import.value, &located);
        }
    }

    fn add(&mut self, task @ Task { node, work, .. }: &Task) -> Result<()> {
        self.interrupt.spend(TASK_CYCLES)?;
        // Each input may be a constant that is new, or become a literal.
        self.headroom.take(node.inputs.len() * size_of::<(Value, ValueEntry)>())?;
        let entries = self.values.memo.entries();
        self.headroom.take_briefly((3 * node.inputs.len() + 5) * Memo::ENTRY_BYTES)?;
        let vacated = if task.is_update() { self.vacate_for(node)? } else { None };
        let mut places = Vec::new();
        let key = self.key(task, &mut places)?;
        let known = key.as_ref().and_then(|key| self.values.memo.outcomes.get(key)).cloned();
        let actions = self.actions.len();
        let outcome = match (work, known) {
            (Work::Planned, known) => Some(self.evaluate(node, known)?),
            (Work::Launched(_), Some(known)) => {
                self.launch_again(node, known, places).map(|()| None)?
            }
            (Work::Launched(kernel), None) => self.launch(node, kernel)?,
            (Work::Arranged, known) => self.arrange(node, known)?,
        };
        if let (Some(key), Some(outcome)) = (key, outcome) {
            self.values.memo.outcomes.entry(key).or_insert(outcome);
        }
        if let Some(temp) = vacated.filter(|_| self.actions.len() > actions) {
            self.update_in(temp, node.outputs[0]);
        }
        self.headroom.take((self.values.memo.entries() - entries) * Memo::ENTRY_BYTES)
    }

    /// Admits the task's inputs, and gives its key unless it has too many. A kernel's operands are
    /// put on the device, and get their `places`.
    fn key(
        &mut self,
        task @ Task { node, work, .. }: &Task,
        places: &mut Vec<Place>,
    ) -> Result<Option<Key>> {
        let (mut inputs, mut is_whole) = (heapless::Vec::new(), true);
        let first_known = node.inputs.len() - task.known_inputs().len();
        if let Work::Launched(_) = work {
            places.reserve_exact(first_known + node.outputs.len());
        }
        for (index, &value) in node.inputs.iter().enumerate() {
            let id = match work {
                _ if index >= first_known => self.values.admit(value)?.known,
                Work::Launched(kernel) if kernel.access(index) == Access::Packed => {
                    places.push(Place::Nowhere);
                    Some(self.values.admit(value)?.layout)
                }
                Work::Launched(_) => {
                    let entry = self.values.place(value)?;
                    places.push(entry.place);
                    Some(entry.layout)
                }
                Work::Arranged => Some(self.values.place(value)?.layout),
                Work::Planned => Some(self.values.admit(value)?.layout),
            };
            is_whole &= id.is_some_and(|id| inputs.push(id).is_ok());
        }
        Ok(is_whole.then(|| Key { class: self.values.memo.classes[self.task], inputs }))
    }

    /// The elements of the node's arguments, and the dense layouts of its outputs.
    fn infer(&mut self, node: &Node) -> Result<(Vec<Tensor>, Vec<Layout>)> {
        self.make_room_to_infer(node)?;
        let arguments = self.values.known(node.arguments())?;
        self.facts.clear();
        for &operand in node.operands() {
            let layout = self.values.layout(operand);
            self.facts.push(Fact::shaped(layout.dtype, &layout.shape));
        }
        self.facts.extend(arguments.iter().cloned().map(Fact::from));
        let shapes = node.output_shapes(&self.facts.iter().collect::<Vec<_>>())?;
        let layouts = node.output_layouts(self.facts[0].dtype, shapes);
        // A view counts too: it takes no memory, but whatever reads it takes time.
        for layout @ Layout { dtype, shape, .. } in &layouts {
            let bytes = layout.dense_bytes();
            self.program.limits.check_tensor(format_args!("{dtype} {shape}"), bytes)?;
        }
        Ok((arguments, layouts))
    }

    fn make_room_to_infer(&mut self, node: &Node) -> Result<()> {
        let arguments = node.arguments().iter().filter_map(|&value| self.values.tensor(value));
        self.headroom.take_briefly(Node::scratch_bytes(node.inputs.len(), arguments))
    }

    fn evaluate(&mut self, node: &Node, known: Option<Outcome>) -> Result<Outcome> {
        let outcome = known.map_or_else(|| self.evaluate_anew(node), Ok)?;
        for (&value, &tensor) in node.outputs.iter().zip(&outcome.outputs) {
            self.values.add_known(value, tensor);
        }
        Ok(outcome)
    }

    fn evaluate_anew(&mut self, node: &Node) -> Result<Outcome> {
        self.make_room_to_infer(node)?;
        let tensors = if node.primitive == Primitive::Shape {
            vec![shape_tensor(&self.values.layout(node.inputs[0]).shape)?]
        } else {
            let inputs = self.values.known(&node.inputs)?;
            node.evaluate_until(&inputs, &mut self.allowance, self.interrupt)?
        };
        let mut outputs = heapless::Vec::new();
        for tensor in tensors {
            self.program.limits.check_tensor("a result", tensor.layout().dense_bytes())?;
            self.headroom.note_taken(tensor.layout().dense_bytes() + size_of::<Tensor>())?;
            outputs.extend([self.values.memo.intern_tensor(tensor)?]);
        }
        Ok(Outcome { outputs, call: None })
    }

    /// Plans a view, whose outcome is its layout unless it takes a copy; or a concatenation, whose
    /// outcome is only its shape.
    fn arrange(&mut self, node: &Node, known: Option<Outcome>) -> Result<Option<Outcome>> {
        let (first, output) = (self.values.get(node.inputs[0]).place, node.outputs[0]);
        let of = |layout| Outcome { outputs: [layout].into(), call: None };
        match (&node.primitive, known.map(|known| known.outputs[0])) {
            (Primitive::View(_), Some(layout)) => {
                self.values.add_placed(output, layout, first);
                Ok(None)
            }
            (Primitive::View(view), None) => {
                let (arguments, layouts) = self.infer(node)?;
                let located = self.view(node.inputs[0], view, &arguments, &layouts[0].shape)?;
                let layout = self.values.add_located(output, &located);
                Ok((located.place == first).then(|| of(layout)))
            }
            (&Primitive::Concat { axis }, known) => {
                let dense = match known {
                    Some(dense) => dense,
                    None => {
                        self.infer(node).map(|(_, all)| self.values.memo.intern_layout(&all[0]))?
                    }
                };
                let shape = self.values.memo.layout(dense).shape.clone();
                let whole = self.concat(&node.inputs, axis, &shape)?;
                self.values.add_located(output, &whole);
                Ok(Some(of(dense)))
            }
            _ => unreachable!("all other primitives have kernels"),
        }
    }

    fn view(
        &mut self,
        operand: Value,
        view: &View,
        arguments: &[Tensor],
        shape: &Shape,
    ) -> Result<Located> {
        let mut source = self.values.locate(operand)?;
        let mut layout = view.apply(&source.layout, arguments, shape);
        if layout.is_none() {
            source = self.rearrange(&source, &Order::row_major(source.layout.rank()))?;
            layout = view.apply(&source.layout, arguments, shape);
        }
        Ok(Located { layout: layout.expect("every view of a dense tensor exists"), ..source })
    }

    fn concat(&mut self, parts: &[Value], axis: i64, shape: &Shape) -> Result<Located> {
        let axis = resolve_axis(axis, shape.len())?;
        if let Some(&whole) = parts.iter().find(|&&part| self.values.layout(part).shape == *shape) {
            return self.values.locate(whole);
        }
        let (first, is_first_row) =
            (self.values.locate(parts[0])?, shape[..axis].iter().all(|&n| n == 1));
        let grown = self.filled_temp(&first).filter(|&temp| temp < self.adopted.len());
        // An import grows at its end as a vector does, so a loop that appends copies only what is new.
        if let Some(temp) = grown.filter(|_| is_first_row) {
            let layout = Layout::dense(first.layout.dtype, shape.clone());
            self.temps[temp].bytes = layout.dense_bytes();
            let start = if first.layout.count() == 0 { 0 } else { first.layout.shape[axis] };
            return self.copy_parts(&parts[1..], Located { layout, ..first }, axis, start);
        }
        let layouts = parts.iter().rev().map(|&part| self.values.layout(part));
        let largest = layouts.max_by_key(|part| (part.count(), part.rank()));
        let largest = largest.expect("a concatenation has parts");
        let (temp, first_copy) = (self.temps.len(), self.actions.len());
        let whole = self.temp(Layout::ordered(largest.dtype, shape.clone(), &largest.order()));
        let whole = self.copy_parts(parts, whole, axis, 0)?;
        self.joins.push(Join::new(temp, &whole.layout, axis, first_copy..self.actions.len()));
        Ok(whole)
    }

    /// Copies `parts` into `whole`, side by side along `axis` from `start` on.
    fn copy_parts(
        &mut self,
        parts: &[Value],
        whole: Located,
        axis: usize,
        mut start: usize,
    ) -> Result<Located> {
        for &part in parts {
            let part = self.values.locate(part)?;
            if part.layout.count() > 0 {
                let size = part.layout.shape[axis];
                let layout = whole.layout.sliced(axis, start, size, 1);
                self.copy(&part, &Located { layout, ..whole })?;
                start += size;
            }
        }
        Ok(whole)
    }

    /// The temporary that `located` is all of, in row-major order.
    fn filled_temp(&self, Located { layout, place }: &Located) -> Option<usize> {
        let &Place::Temp(temp) = place else { return None };
        (layout.is_dense() && self.temps[temp].bytes == layout.dense_bytes()).then_some(temp)
    }

    /// The temporary of an update's data, if nothing else needs that. Views of it that are still to
    /// be read are first copied out, unless that would be more work than copying the data.
    fn vacate_for(&mut self, update: &Node) -> Result<Option<usize>> {
        let (data, now) = (update.inputs[0], self.task);
        let located = self.values.locate(data)?;
        let is_free =
            self.last_reads.get(&data) == Some(&now) && !update.inputs[1..].contains(&data);
        let Some(temp) = self.filled_temp(&located).filter(|_| is_free) else { return Ok(None) };
        let is_needed = |value| value != data && self.last_reads.get(&value) >= Some(&now);
        let views = self.values.tenants(temp, is_needed);
        let sizes = views.iter().map(|&view| self.values.layout(view).dense_bytes());
        if sizes.fold(0, usize::saturating_add) >= self.temps[temp].bytes {
            return Ok(None);
        }
        for view in views {
            let source = self.values.locate(view)?;
            let copy = self.rearrange(&source, &source.layout.order())?;
            self.values.relocate(view, &copy);
        }
        Ok(Some(temp))
    }

    /// Has the update that was just planned make `output` in the vacated `temp` of its data, if it can.
    fn update_in(&mut self, temp: usize, output: Value) {
        let Some(action) = self.actions.last_mut() else { return };
        let ([from, to], place) =
            ([0, action.operand_count].map(|at| &action.layouts[at]), Place::Temp(temp));
        if action.places[0] == place
            && action.launch.may_overwrite(0)
            && to.is_dense()
            && to.shape == from.shape
        {
            action.places[action.call.operand_count] = place;
            self.temps[temp].is_updated = true;
            self.values.add_placed(output, self.values.get(output).layout, place);
        }
    }

    /// Repeats a `known` launch on operands in these `places`.
    fn launch_again(&mut self, node: &Node, known: Outcome, mut places: Vec<Place>) -> Result<()> {
        for (&value, &layout) in node.outputs.iter().zip(&known.outputs) {
            places.push(self.temp_of(self.values.memo.layout(layout).dense_bytes()));
            self.values.add_placed(value, layout, places[places.len() - 1]);
        }
        known.call.map_or(Ok(()), |call| self.act(call, places))
    }

    /// Gives an outcome unless an operand had to be copied first.
    fn launch(&mut self, node: &Node, kernel: &Arc<dyn Kernel>) -> Result<Option<Outcome>> {
        let (arguments, mut outputs) = self.infer(node)?;
        if outputs.iter().all(|layout| layout.count() == 0) {
            let outputs = outputs.iter().map(|layout| self.values.memo.intern_layout(layout));
            let outcome = Outcome { outputs: outputs.collect(), call: None };
            self.launch_again(node, outcome.clone(), Vec::new())?;
            return Ok(Some(outcome));
        }
        let mut is_plain = true;
        let count = node.operands().len() + outputs.len();
        let (mut layouts, mut places) = (Vec::with_capacity(count), Vec::with_capacity(count));
        layouts.extend(node.operands().iter().map(|&operand| self.values.layout(operand).clone()));
        places.resize(layouts.len(), Place::Nowhere);
        for (index, &value) in node.operands().iter().enumerate() {
            if kernel.access(index) == Access::Packed {
                continue;
            }
            let mut operand = self.values.locate(value)?;
            let own_shape = operand.layout.shape.clone();
            let broadcast = node.primitive.broadcast_shape(&layouts, index, &outputs[0].shape)?;
            if let Some(shape) = broadcast {
                operand.layout = operand.layout.broadcast(&shape);
            }
            if let Some(order) = kernel.required_order(index, &operand.layout) {
                (operand, is_plain) = (self.rearrange(&operand, &order)?, false);
                // Later users likely want the same order, and the original can then die here.
                if operand.layout.shape == own_shape {
                    self.values.relocate(value, &operand);
                }
            }
            (layouts[index], places[index]) = (operand.layout, operand.place);
        }
        let order = kernel.output_order(&layouts, outputs[0].rank());
        outputs[0] = Layout::ordered(outputs[0].dtype, outputs[0].shape.clone(), &order);
        let ids = outputs.iter().map(|layout| self.values.memo.intern_layout(layout)).collect();
        layouts.append(&mut outputs);
        let call = self.call(kernel, layouts, node.operands().len(), Some(arguments))?;
        let outcome = Outcome { outputs: ids, call: Some(call) };
        self.launch_again(node, outcome.clone(), places)?;
        Ok(is_plain.then_some(outcome))
    }

    fn rearrange(&mut self, source: &Located, order: &Order) -> Result<Located> {
        let target =
            self.temp(Layout::ordered(source.layout.dtype, source.layout.shape.clone(), order));
        self.copy(source, &target)?;
        Ok(target)
    }

    fn copy(&mut self, from: &Located, to: &Located) -> Result<()> {
        if from.layout.count() == 0 {
            return Ok(());
        }
        self.interrupt.spend(TASK_CYCLES)?;
        let size_class = from.layout.dtype.size().ilog2() as usize;
        let kernel = self.program.copiers[self.device][size_class].as_ref();
        let kernel = kernel
            .ok_or_else(|| error!(Unsupported, "the device cannot copy {}", from.layout.dtype))?;
        self.headroom.take(3 * Memo::ENTRY_BYTES)?;
        let layouts =
            [from, to].map(|side| Layout { dtype: COPY_TYPES[size_class], ..side.layout.clone() });
        let inputs = layouts.iter().map(|layout| self.values.memo.intern_layout(layout)).collect();
        let key = Key { class: Key::COPY, inputs };
        let call = match self.values.memo.outcomes.get(&key).and_then(|known| known.call.clone()) {
            Some(call) => call,
            None => self.call(kernel, layouts.into(), 1, None)?,
        };
        self.values
            .memo
            .outcomes
            .insert(key, Outcome { outputs: [].into(), call: Some(call.clone()) });
        self.act(call, vec![from.place, to.place])
    }

    /// Has `kernel` pick its variant. A copy has no `arguments`, not even an empty list.
    fn call(
        &mut self,
        kernel: &Arc<dyn Kernel>,
        layouts: Vec<Layout>,
        operand_count: usize,
        arguments: Option<Vec<Tensor>>,
    ) -> Result<Arc<Call>> {
        let (is_copy, arguments) = (arguments.is_none(), arguments.unwrap_or_default());
        self.headroom
            .take_apart(CALL_BYTES + size_of_val(&layouts[..]) + size_of_val(&arguments[..]))?;
        let (operands, outputs) = layouts.split_at(operand_count);
        let given = Layouts { operands, arguments: &arguments, outputs, lean: self.lean };
        let launch: Arc<dyn Launch> = kernel.clone().plan(&given)?.into();
        self.headroom.take_apart(launch.heap_bytes())?;
        Ok(Arc::new(Call {
            launch,
            kernel: kernel.clone(),
            arguments,
            is_copy,
            layouts,
            operand_count,
        }))
    }

    fn act(&mut self, call: Arc<Call>, places: Vec<Place>) -> Result<()> {
        self.headroom.take(ACTION_BYTES + size_of_val(&places[..]))?;
        let (workspace, bytes) = (Place::Temp(self.temps.len()), call.launch.workspace_bytes());
        self.temps.push(Temp { bytes, is_workspace: true, ..Temp::default() });
        self.actions.push(Action { call, task: self.task, places, workspace });
        Ok(())
    }

    /// Has the values written to their slots: by their own kernels if those fill a dense buffer, and
    /// otherwise by a copy.
    fn export(&mut self, values: &[Value]) -> Result<Vec<Export>> {
        let mut moved = vec![None; self.temps.len()];
        let mut exports = Vec::with_capacity(values.len());
        for &value in values {
            let ValueEntry { layout, place, .. } = self.values.admit(value)?;
            let known = self.values.tensor(value).map(|known| known.to_dense_until(self.interrupt));
            let located = Located { layout: self.values.memo.layout(layout).clone(), place };
            let known = known.transpose()?;
            let layout = Layout::dense(located.layout.dtype, located.layout.shape.clone());
            let mut export = Export::new(value, layout.clone(), self.device);
            match self.filled_temp(&located) {
                _ if known.is_some() => (export.known, export.home) = (known, self.program.host()),
                Some(temp) if moved[temp].is_none() => {
                    moved[temp] = Some(value);
                    export.takes_over = self.adopted.get(temp).map(|&(import, _)| import);
                }
                _ => self.copy(&located, &Located { layout, place: Place::Slot(value) })?,
            }
            exports.push(export);
        }
        for (temp, &(import, given_bytes)) in self.adopted.iter().enumerate() {
            let bytes = self.temps[temp].bytes;
            if *moved[temp].get_or_insert(import) == import && bytes > given_bytes {
                let grown = Layout::dense(DType::U8, Shape::new(&[bytes])?);
                let export = Export::new(import, grown, self.device);
                exports.push(Export { takes_over: Some(import), ..export });
            }
        }
        for place in self.actions.iter_mut().flat_map(|action| &mut action.places) {
            if let Place::Temp(temp) = *place {
                *place = moved[temp].map_or(*place, Place::Slot);
            }
        }
        Ok(exports)
    }

    fn temp(&mut self, layout: Layout) -> Located {
        Located { place: self.temp_of(layout.dense_bytes()), layout }
    }

    fn temp_of(&mut self, bytes: usize) -> Place {
        self.temps.push(Temp { bytes, ..Temp::default() });
        Place::Temp(self.temps.len() - 1)
    }
}
