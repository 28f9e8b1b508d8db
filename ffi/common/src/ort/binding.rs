//! Inputs and outputs that are named once for many runs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use pumice::Result;
use pumice_core::ensure;

use super::{Destination, MemoryInfo, Request, RunOptions, Session, Status, Value};

pub struct Binding {
    session: Arc<Session>,
    /// By position among the session's arguments.
    inputs: BTreeMap<usize, Value>,
    /// In the order that they were first bound.
    outputs: Vec<BoundOutput>,
    /// Where each name is among `outputs`.
    places: HashMap<String, usize>,
}

struct BoundOutput {
    name: String,
    /// Where to make it, unless the caller gave the value.
    memory: Option<MemoryInfo>,
    value: Value,
}

impl Binding {
    pub fn new(session: &Arc<Session>) -> Self {
        let (inputs, outputs, places) = Default::default();
        Self { session: session.clone(), inputs, outputs, places }
    }

    pub fn bind_input(&mut self, name: &str, value: &Value) -> Result<()> {
        self.inputs.insert(self.session.argument(name)?.0, value.clone());
        Ok(())
    }

    /// As in ONNX Runtime, only a run finds that an output's name is wrong.
    pub fn bind_output(&mut self, name: &str, value: &Value) {
        self.place(BoundOutput { name: name.into(), memory: None, value: value.clone() });
    }

    pub fn bind_output_to(&mut self, name: &str, memory: &MemoryInfo) -> Result<()> {
        memory.check_exists(self.session.inner().runtime())?;
        self.place(BoundOutput {
            name: name.into(),
            memory: Some(memory.clone()),
            value: Value::absent(),
        });
        Ok(())
    }

    fn place(&mut self, output: BoundOutput) {
        let place = *self.places.entry(output.name.clone()).or_insert(self.outputs.len());
        match self.outputs.get_mut(place) {
            Some(earlier) => *earlier = output,
            None => self.outputs.push(output),
        }
    }

    pub fn clear_inputs(&mut self) {
        self.inputs.clear();
    }

    pub fn clear_outputs(&mut self) {
        (self.outputs, self.places) = Default::default();
    }

    /// Each output's name and value. One that a run is yet to make is absent.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.outputs.iter().map(|output| (output.name.as_str(), &output.value))
    }

    /// A value that an earlier run made and that the caller holds is written again, if it fits.
    pub fn run(
        &mut self,
        session: &Arc<Session>,
        options: Option<&RunOptions>,
        poll: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<(), Status> {
        let mut request = self.request(session)?;
        for BoundOutput { name, memory, value } in &mut self.outputs {
            let destination = match (memory.clone(), &*value) {
                (None, _) => Destination::Existing(value.clone()),
                (Some(memory), Value::Tensor(held)) if Arc::strong_count(held) > 1 => {
                    Destination::Reused(memory, held.clone())
                }
                (Some(memory), _) => {
                    // The last result may hold memory that this run needs.
                    *value = Value::absent();
                    Destination::New(memory)
                }
            };
            request.fetch(name, destination)?;
        }
        let values = request.run(options, poll)?;
        self.outputs.iter_mut().zip(values).for_each(|(output, value)| output.value = value);
        Ok(())
    }

    fn request(&self, session: &Arc<Session>) -> Result<Request> {
        ensure!(Arc::ptr_eq(session, &self.session), BadInput, "the binding is another session's");
        let mut request = Request::new(session);
        self.inputs.iter().try_for_each(|(&at, value)| request.feed(at, value.clone()))?;
        Ok(request)
    }
}
