//! Where each value of a segment is, while that is being planned: on the device, with the planner,
//! or both.

use alloc::vec::Vec;

use hashbrown::HashMap;

use super::{
    actions::Place,
    memo::{Id, Memo},
};
use crate::{
    Result, bail,
    graph::Value,
    heap,
    memory::rounded,
    program::prepare::{Segment, Weights},
    tensor::{Layout, Tensor},
};

/// What a segment is given of one import: always its layout, and its elements if they are in the key.
pub type Given = (Layout, Option<Tensor>);

/// A layout, and the buffer that it describes.
#[derive(Clone)]
pub struct Located {
    pub layout: Layout,
    pub place: Place,
}

/// What the planner has of a value: its place on the device, its elements, or both.
#[derive(Clone, Copy)]
pub struct ValueEntry {
    pub layout: Id,
    pub place: Place,
    pub known: Option<Id>,
}

pub struct ValueTable<'a> {
    pub memo: &'a mut Memo,
    weights: &'a Weights,
    device: usize,
    entries: HashMap<Value, ValueEntry>,
    /// What [`Place::Literal`] refers to.
    literals: Vec<u8>,
    /// The values that have been put in each temporary, if some task may update one in place.
    tenants: Option<HashMap<usize, Vec<Value>>>,
}

impl<'a> ValueTable<'a> {
    /// Knows of the segment's `imports`, and of nothing else yet.
    pub fn new(
        segment: &Segment,
        imports: Vec<Given>,
        weights: &'a Weights,
        memo: &'a mut Memo,
        updates_temps: bool,
    ) -> Result<Self> {
        let mut all = Self {
            memo,
            weights,
            device: segment.device,
            entries: HashMap::with_capacity(segment.imports.len() + 2 * segment.tasks.len()),
            literals: Vec::new(),
            tenants: updates_temps.then(HashMap::new),
        };
        for (import, (layout, known)) in segment.imports.iter().zip(imports) {
            let place = if import.on_device { Place::Slot(import.value) } else { Place::Nowhere };
            let known = known.map(|known| all.memo.intern_tensor(known)).transpose()?;
            let layout = all.memo.intern_layout(&layout);
            all.add(import.value, ValueEntry { layout, place, known });
        }
        Ok(all)
    }

    /// Adds a value that the run computes.
    pub fn add_placed(&mut self, value: Value, layout: Id, place: Place) {
        self.add(value, ValueEntry { layout, place, known: None });
    }

    pub fn add_located(&mut self, value: Value, Located { layout, place }: &Located) -> Id {
        let layout = self.memo.intern_layout(layout);
        self.add_placed(value, layout, *place);
        layout
    }

    /// Adds a result of shape arithmetic.
    pub fn add_known(&mut self, value: Value, tensor: Id) {
        let layout = self.memo.tensor(tensor).1;
        self.add(value, ValueEntry { layout, place: Place::Nowhere, known: Some(tensor) });
    }

    /// What there is of `value`, which is first added if it is a constant that is not here yet.
    pub fn admit(&mut self, value: Value) -> Result<ValueEntry> {
        if let Some(&entry) = self.entries.get(&value) {
            return Ok(entry);
        }
        let constant = self.weights.constant(value).expect("a value is defined before its use");
        let (layout, place) = match &constant.homes[self.device] {
            Some((resident, layout)) => (layout, Place::Weight(*resident)),
            None => (&constant.layout, Place::Nowhere),
        };
        let (layout, known) = match self.memo.constants.get(&value) {
            Some(&ids) => ids,
            None => {
                let known = constant.known.clone().map(|known| self.memo.intern_tensor(known));
                let ids = (self.memo.intern_layout(layout), known.transpose()?);
                *self.memo.constants.entry(value).or_insert(ids)
            }
        };
        self.add(value, ValueEntry { layout, place, known });
        Ok(ValueEntry { layout, place, known })
    }

    pub fn get(&self, value: Value) -> ValueEntry {
        self.entries[&value]
    }

    pub fn layout(&self, value: Value) -> &Layout {
        self.memo.layout(self.get(value).layout)
    }

    /// The elements of `value`, if the planner has them.
    pub fn tensor(&self, value: Value) -> Option<&Tensor> {
        self.get(value).known.map(|known| &self.memo.tensor(known).0)
    }

    /// The elements of each of `values`.
    pub fn known(&self, values: &[Value]) -> Result<Vec<Tensor>> {
        let mut known = Vec::with_capacity(values.len());
        for &value in values {
            let Some(tensor) = self.tensor(value) else {
                bail!(Unsupported, "a size depends on a value that the host does not have")
            };
            known.push(tensor.clone());
        }
        Ok(known)
    }

    /// As [`Self::admit`], for a value that the device reads. A result of shape arithmetic is first
    /// made a literal.
    pub fn place(&mut self, value: Value) -> Result<ValueEntry> {
        let mut entry = self.admit(value)?;
        if let (Place::Nowhere, Some(known)) = (entry.place, entry.known) {
            let dense = self.memo.tensor(known).0.to_dense()?;
            let (offset, length) = (self.literals.len(), dense.bytes().len());
            heap::reserve(&mut self.literals, rounded(length))?;
            self.literals.extend_from_slice(dense.bytes());
            self.literals.resize(rounded(offset + length), 0);
            entry.place = Place::Literal { offset, length };
            entry.layout = self.memo.intern_layout(dense.layout());
            self.entries.insert(value, entry);
        }
        Ok(entry)
    }

    /// Where a value is on the device, once it has been [placed](Self::place).
    pub fn locate(&mut self, value: Value) -> Result<Located> {
        let ValueEntry { layout, place, .. } = self.place(value)?;
        Ok(Located { layout: self.memo.layout(layout).clone(), place })
    }

    /// Has later users read `value` from a copy.
    pub fn relocate(&mut self, value: Value, copy: &Located) {
        let layout = self.memo.intern_layout(&copy.layout);
        self.add(value, ValueEntry { layout, place: copy.place, ..self.get(value) });
    }

    /// The values in temporary number `temp` that are still `needed`. The others are forgotten.
    pub fn tenants(&mut self, temp: usize, needed: impl Fn(Value) -> bool) -> Vec<Value> {
        let Self { tenants, entries, .. } = self;
        let Some(tenants) = tenants.as_mut().and_then(|all| all.get_mut(&temp)) else {
            return Vec::new();
        };
        let is_there = |value| entries[&value].place == Place::Temp(temp);
        tenants.retain(|&value| needed(value) && is_there(value));
        tenants.clone()
    }

    pub fn into_literals(self) -> Vec<u8> {
        self.literals
    }

    fn add(&mut self, value: Value, entry: ValueEntry) {
        if let (Some(tenants), Place::Temp(temp)) = (&mut self.tenants, entry.place) {
            tenants.entry(temp).or_default().push(value);
        }
        self.entries.insert(value, entry);
    }
}
