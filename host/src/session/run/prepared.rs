//! What a session and all its contexts share.

use std::sync::{Arc, OnceLock};

use pumice_core::{
    Interrupt, Result,
    model::Description,
    program::{Priority, Program, RunOptions},
};

use crate::{
    model::IndexedSignature,
    session::runtime::Runtime,
    system::{TrimOnDrop, process::Local},
};

/// A prepared model.
pub struct PreparedModel {
    pub program: Local<Arc<Program>>,
    pub is_lean: bool,
    pub is_urgent: bool,
    /// Tells the device's other models to expect urgent runs.
    pub announcement: OnceLock<Arc<()>>,
    pub specs: Arc<IndexedSignature>,
    pub description: Description,
    pub precision: Option<String>,
    pub runtime: Runtime,
    /// Last, so that the heap is trimmed when the rest has gone.
    pub _trim: TrimOnDrop,
}

impl PreparedModel {
    /// Does a `run` before or behind the device's other runs, as its priority says.
    pub fn in_turn(
        &self,
        options: RunOptions,
        run: impl FnOnce(RunOptions) -> Result<()>,
    ) -> Result<()> {
        let precedence = &*self.runtime.devices.precedence;
        let give_way = |interrupt: &Interrupt| precedence.give_way(interrupt);
        // A GPU that gives way replays no recording, so it does that only where it may have to.
        let may_be_overtaken = precedence.expects_urgent_runs() || !self.runtime.has_gpu();
        let RunOptions { inputs_unchanged, observer, interrupt, priority } = options;
        let priority = match priority {
            Priority::OfModel if self.is_urgent => Priority::Urgent,
            Priority::OfModel if may_be_overtaken => Priority::Behind(&give_way),
            asked => asked,
        };
        let _turn = matches!(priority, Priority::Urgent).then(|| {
            self.announcement.get_or_init(|| precedence.announce());
            precedence.begin_urgent_run()
        });
        let observer = observer.map(|observer| observer as _);
        run(RunOptions { inputs_unchanged, observer, interrupt, priority })
    }
}
