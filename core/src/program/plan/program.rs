//! A prepared model, and the plans that have been made for it.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering};

use super::{
    actions::Plan,
    cache::{PlanCache, write_key},
    planner,
    values::Given,
};
use crate::{
    Interrupt, Result,
    device::{Capabilities, Device, Preparation},
    heap,
    memory::{Budget, Buffer, rounded},
    model::{Model, Signature},
    program::prepare::{Placement, PrepareOptions, Prepared, Segment},
    store::Store,
    tensor::{Bytes, Layout, Tensor, zeroed_bytes},
};

/// A model prepared for its devices: fused, placed, packed and compiled. It serves every input size
/// and any number of [`Context`](crate::program::Context)s at once.
pub struct Program {
    pub(in crate::program) prepared: Prepared,
    /// One for each segment.
    caches: Vec<PlanCache>,
    plans_made: AtomicUsize,
}

impl Program {
    /// Prepares `model` for a device on the host, or for an accelerator followed by such a device.
    pub fn prepare(
        model: &Model,
        devices: &[Arc<dyn Device>],
        options: &PrepareOptions,
    ) -> Result<Arc<Self>> {
        model.graph.check_stack(options.stack)?;
        let interrupt = &Interrupt::default();
        let first = devices.first().map_or(Capabilities::empty(), |device| device.capabilities());
        let model = model.try_clone()?.rewritten(options.optimize, None, first, interrupt)?;
        let preparations = devices.iter().map(|device| device.begin(None)).collect();
        Self::prepare_with(model, devices, preparations, options, None, interrupt)
    }

    /// As [`Self::prepare`], of a model that is [rewritten](Model::rewritten) already, unless
    /// `interrupt` stops it. `preparations` has one for each of `devices`, begun with the `store` of
    /// what has been built before. A weight that no copy of the model shares goes once it is packed.
    pub fn prepare_with(
        model: Model,
        devices: &[Arc<dyn Device>],
        preparations: Vec<Box<dyn Preparation + '_>>,
        options: &PrepareOptions,
        store: Option<&dyn Store>,
        interrupt: &Interrupt,
    ) -> Result<Arc<Self>> {
        let prepared = Prepared::new(model, devices, preparations, options, store, interrupt)?;
        let mut caches = Vec::new();
        heap::reserve(&mut caches, prepared.segment_count)?;
        caches.resize_with(prepared.segment_count, PlanCache::default);
        Ok(Arc::new(Self { prepared, caches, plans_made: AtomicUsize::new(0) }))
    }

    /// What a run takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.prepared.signature
    }

    /// Whether any step reads the input at `index`. If not, anything that fits will do for it.
    pub fn reads_input(&self, index: usize) -> bool {
        self.prepared.reads_input[index]
    }

    /// Where each compute step runs.
    pub fn placement(&self) -> &[Placement] {
        &self.prepared.placement
    }

    /// The devices that it was prepared for.
    pub fn devices(&self) -> &[Arc<dyn Device>] {
        &self.prepared.devices
    }

    /// What its packed, uploaded and mapped weights take of the budget.
    pub fn weight_bytes(&self) -> usize {
        self.prepared.weight_bytes
    }

    /// What the limit leaves for one run's blocks, beside its queues.
    pub(in crate::program) fn room(&self) -> usize {
        self.budget().room().saturating_sub(self.queue_bytes())
    }

    pub(in crate::program) fn budget(&self) -> &Arc<Budget> {
        self.devices()[0].arena().budget()
    }

    pub(in crate::program) fn queue_bytes(&self) -> usize {
        self.devices().iter().map(|device| device.queue_bytes()).sum()
    }

    /// The plan of `segment` for the layouts of its `imports`, and the elements of those that decide
    /// a size: the fastest if that fits in `room` bytes, and else the one with the least workspace.
    /// One that is cached takes no heap but the caller's `key`.
    pub(in crate::program) fn plan<'a>(
        &self,
        segment: &Segment,
        imports: impl Iterator<Item = (&'a Layout, Option<Buffer<'a>>)> + Clone,
        room: usize,
        key: &mut Vec<u8>,
        interrupt: &Interrupt,
    ) -> Result<Arc<Plan>> {
        let fastest = self.cached_plan(segment, imports.clone(), false, key, interrupt)?;
        let stored = segment.imports.iter().zip(imports.clone()).filter(|(import, _)| {
            // The host reads the model's inputs where the caller has them.
            import.on_device && segment.device != self.prepared.host()
        });
        let slots = stored.map(|(_, (layout, _))| layout.dense_bytes());
        let slots = slots.chain(fastest.exports.iter().map(|export| export.layout.dense_bytes()));
        match total(slots.chain([fastest.block_bytes])) <= room {
            true => Ok(fastest),
            false => self.cached_plan(segment, imports, true, key, interrupt),
        }
    }

    fn cached_plan<'a>(
        &self,
        segment: &Segment,
        imports: impl Iterator<Item = (&'a Layout, Option<Buffer<'a>>)> + Clone,
        lean: bool,
        key: &mut Vec<u8>,
        interrupt: &Interrupt,
    ) -> Result<Arc<Plan>> {
        write_key(key, lean, imports.clone());
        let cache = &self.caches[segment.number];
        if let Some(plan) = cache.get(key) {
            return Ok(plan);
        }
        heap::ensure_room(segment.imports.len() * 3 * size_of::<Given>() + key.len())?;
        let given = imports.map(|(layout, elements)| {
            Ok((layout.clone(), elements.map(|from| copied(layout, from)).transpose()?))
        });
        let given = given.collect::<Result<_>>()?;
        let id = self.plans_made.fetch_add(1, Ordering::Relaxed);
        let mut memo = if lean { None } else { cache.take_memo() };
        let plan = planner::plan(&self.prepared, segment, given, (id, lean), &mut memo, interrupt)?;
        let plan = Arc::new(plan);
        memo.into_iter().filter(|_| !lean).for_each(|memo| cache.keep_memo(memo));
        cache.insert(key, plan.clone());
        Ok(plan)
    }
}

/// What blocks of these `sizes` take of the budget.
pub fn total(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.map(rounded).fold(0, usize::saturating_add)
}

fn copied(layout: &Layout, elements: Buffer) -> Result<Tensor> {
    let mut bytes = zeroed_bytes(elements.len())?;
    Buffer::from_mut_slice(&mut bytes).copy_from(elements);
    Tensor::from_bytes(layout.dtype, &layout.shape, Bytes::new(bytes))
}
