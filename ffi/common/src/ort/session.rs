//! A loaded model, and its inputs and outputs as ONNX Runtime would report them.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering::Relaxed},
};

use pumice::{Dimension, Error, Result, Signature, TensorSpec, ValueSpec};
use pumice_core::{ensure, error, heap};

use super::{
    Environment, Location, NodeArg, Provider, SessionOptions, SharedArena, Source, Status,
    loading::Origin, profile::Profile, workers::Workers,
};

/// How many sets of overridden weights a session keeps a model for.
const MAX_VARIANTS: usize = 4;

pub struct Session {
    /// The inputs, and then the weights that a run may override.
    pub(super) arguments: Vec<NodeArg>,
    input_count: usize,
    pub outputs: Vec<NodeArg>,
    argument_names: HashMap<String, usize>,
    output_names: HashMap<String, usize>,
    /// Those that it runs on, in order of preference.
    pub providers: Vec<Provider>,
    pub(super) usual: Variant,
    /// Weights are folded and packed, so each set that runs override has a model of its own.
    overriding: Option<(Origin, Mutex<Vec<Arc<Variant>>>)>,
    /// The environment's, if it asked for them.
    pub(super) arenas: Vec<SharedArena>,
    pub profile: Option<Profile>,
    workers: Workers,
}

/// The model as it was prepared for one set of inputs.
pub(super) struct Variant {
    pub session: pumice::Session,
    /// In the order of its signature.
    pub feeds: Vec<Feed>,
}

pub(super) struct Feed {
    /// Its position among the session's arguments.
    pub argument: usize,
    pub parts: Range<usize>,
    /// Whether a run needs it.
    pub is_needed: bool,
}

impl Session {
    /// Loads a model, unless `options` or `poll` stop that.
    pub fn open(
        environment: &Environment,
        options: &SessionOptions,
        source: Source,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<Arc<Self>, Status> {
        let poll = || {
            ensure!(!options.cancels_load.load(Relaxed), Cancelled, "the load was cancelled");
            poll()
        };
        Self::new(environment, options, source, &poll)
            .map(Arc::new)
            .map_err(|why| source.status_of(why))
    }

    fn new(
        environment: &Environment,
        options: &SessionOptions,
        source: Source,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let is_sharing = options.shares_allocators();
        let arenas = if is_sharing { environment.arenas()? } else { Vec::new() };
        let location = if options.names_gpu() { Location::Device } else { Location::Host };
        let arena = arenas.iter().find(|arena| arena.memory.location == location);
        let settings = arena.map(|arena| arena.settings.clone()).unwrap_or_default();
        let resolved = options.resolve(environment.threads, &settings)?;
        let started = std::time::Instant::now();
        let shared =
            |resolved: &_| is_sharing.then(|| environment.shared_runtime(resolved)).transpose();
        let inner = source.open(options, resolved, shared, poll)?;
        let (runtime, description) = (inner.runtime(), inner.description());
        log::info!("the session runs on {}: {}", runtime.device(), runtime.device_reason());

        heap::ensure_room(4 * (inner.signature().heap_bytes() + description.heap_bytes()))?;
        let Signature { mut inputs, mut outputs } = inner.signature().clone();
        let declared = description.declared.outputs.iter().rev();
        let declared: HashMap<_, _> = declared.map(|spec| (&spec.name, spec)).collect();
        for spec in &mut outputs {
            declared.get(&spec.name).into_iter().for_each(|declared| complete(spec, declared));
        }
        let input_count = ValueSpec::all(&inputs).count();
        inputs.extend_from_slice(&description.overridable);
        let axes =
            inputs.iter_mut().chain(&mut outputs).flat_map(|it| it.dims.iter_mut().flatten());
        axes.for_each(|axis| fix(axis, &options.axis_sizes));
        let (arguments, outputs) = (NodeArg::all(&inputs), NodeArg::all(&outputs));

        let named = options.providers.iter().map(|(provider, _)| *provider);
        let mut providers: Vec<_> = named.filter(|&provider| provider != Provider::Cpu).collect();
        match runtime.has_gpu() {
            false => providers.clear(),
            true if providers.is_empty() => providers.push(Provider::Rocm),
            true => providers.dedup(),
        }
        providers.push(Provider::Cpu);
        let origin = (arguments.len() > input_count).then(|| Origin::of(source)).transpose()?;
        let profile =
            options.profile_prefix.as_ref().map(|it| Profile::start(it, started, providers[0]));
        let argument_names = positions(&arguments);
        Ok(Self {
            output_names: positions(&outputs),
            usual: Variant::new(inner, &argument_names)?,
            overriding: origin.map(|origin| (origin, Mutex::default())),
            profile: profile.transpose()?,
            workers: Workers::new(),
            arguments,
            argument_names,
            input_count,
            outputs,
            providers,
            arenas,
        })
    }

    /// The Pumice session of runs that override no weight.
    pub fn inner(&self) -> &pumice::Session {
        &self.usual.session
    }

    /// Has one of its threads do `work`.
    pub fn later(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.inner().runtime().check_process()?;
        self.workers.submit(Box::new(work))
    }

    pub fn inputs(&self) -> &[NodeArg] {
        &self.arguments[..self.input_count]
    }

    pub fn overridable(&self) -> &[NodeArg] {
        &self.arguments[self.input_count..]
    }

    /// The position of the input or the overridable weight called `name`, and what it is.
    pub fn argument(&self, name: &str) -> Result<(usize, &NodeArg)> {
        let at =
            self.argument_names.get(name).ok_or_else(|| absent(self.inputs(), "input", name))?;
        Ok((*at, &self.arguments[*at]))
    }

    /// Of outputs that share a name, it takes the one at `position`.
    pub(super) fn output(&self, name: &str, position: usize) -> Result<usize> {
        let is_there = self.outputs.get(position).is_some_and(|output| output.name == name);
        let at = is_there.then_some(position).or_else(|| self.output_names.get(name).copied());
        at.ok_or_else(|| absent(&self.outputs, "output", name))
    }

    /// The model for a run that gives these `weights`, by their positions among the arguments.
    pub(super) fn variant(
        &self,
        weights: &[usize],
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<Arc<Variant>> {
        self.inner().runtime().check_process()?;
        let (origin, variants) = self.overriding.as_ref().expect("there are weights to override");
        let lock = || variants.lock().unwrap_or_else(PoisonError::into_inner);
        let takes_them = |variant: &&Arc<Variant>| {
            let taken = variant.feeds.iter().filter(|feed| feed.argument >= self.input_count);
            taken.map(|feed| feed.argument).eq(weights.iter().copied())
        };
        if let Some(variant) = lock().iter().find(takes_them) {
            return Ok(variant.clone());
        }
        let names = weights.iter().map(|&at| self.arguments[at].name.as_str());
        let session = origin.open_with_inputs(self.inner(), names, poll)?;
        let variant = Arc::new(Variant::new(session, &self.argument_names)?);
        let mut variants = lock();
        variants.truncate(MAX_VARIANTS - 1);
        variants.insert(0, variant.clone());
        Ok(variant)
    }
}

impl Variant {
    fn new(session: pumice::Session, names: &HashMap<String, usize>) -> Result<Self> {
        let feed = |NodeArg { name, parts, .. }| {
            let reads =
                parts.clone().map(|at| session.reads_input(at)).collect::<Result<Vec<_>>>()?;
            let argument = names.get(&name).ok_or_else(|| error!(Io, "the model has changed"));
            Ok(Feed { argument: *argument?, parts, is_needed: reads.contains(&true) })
        };
        let feeds = NodeArg::all(&session.signature().inputs).into_iter().map(feed);
        Ok(Self { feeds: feeds.collect::<Result<_>>()?, session })
    }
}

/// The first position of each name.
fn positions(arguments: &[NodeArg]) -> HashMap<String, usize> {
    arguments.iter().enumerate().rev().map(|(at, argument)| (argument.name.clone(), at)).collect()
}

fn absent(arguments: &[NodeArg], kind: &str, name: &str) -> Error {
    let names: Vec<_> = arguments.iter().map(|argument| format!("`{}`", argument.name)).collect();
    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
    error!(BadInput, "the model has no {kind} `{name}`; it has {names}")
}

/// Programs size their buffers from what the file declares, so that stands where Pumice has
/// inferred nothing.
fn complete(spec: &mut TensorSpec, declared: &TensorSpec) {
    match (&mut spec.dims, &declared.dims) {
        (Some(inferred), Some(declared)) if inferred.len() == declared.len() => {
            let open = inferred.iter_mut().zip(declared).filter(|(axis, _)| axis.size().is_none());
            open.for_each(|(axis, declared)| axis.clone_from(declared));
        }
        (inferred @ None, declared) => inferred.clone_from(declared),
        _ => {}
    }
}

fn fix(axis: &mut Dimension, sizes: &[(String, usize)]) {
    if let Dimension::Named(name) = axis
        && let Some(&(_, size)) = sizes.iter().rfind(|(known, _)| known == name)
    {
        *axis = Dimension::Fixed(size);
    }
}
