//! The names that a node can see.

use alloc::rc::Rc;
use core::cell::{Cell, OnceCell, RefCell};

use hashbrown::HashMap;

use super::item::Item;
use crate::{
    LoadOptions, Result, error,
    graph::{Builder, Var},
    onnx::{self, Attribute, Function, Node},
};

/// About the heap that an ordinary node takes once it is lowered.
const BYTES_PER_NODE: usize = 1024;
/// A bound on the heap that lowering takes for a moment for each entry of a list or letter of a text.
const BYTES_PER_ENTRY: usize = 48;
/// A bound on the stack that ordering a graph's nodes takes for each level of their subgraphs.
pub(super) const ORDERING_STACK_BYTES: usize = 256;

/// A model's functions by domain, name and overload.
pub(super) struct Functions<'g>(HashMap<[&'g str; 3], &'g Function<'g>>);

impl<'g> Functions<'g> {
    pub fn of(model: &'g onnx::Model<'g>) -> Self {
        let entry = |f: &'g Function<'g>| ([f.domain, f.name, f.overload], f);
        Self(model.functions.iter().map(entry).collect())
    }

    pub fn called_by(&self, node: &Node<'g>) -> Option<&'g Function<'g>> {
        self.0.get(&[node.domain, node.op_type, node.overload]).copied()
    }
}

/// What all scopes of one model share.
pub(super) struct Shared<'g> {
    pub builder: &'g Builder<'g>,
    pub model: &'g onnx::Model<'g>,
    pub functions: Functions<'g>,
    pub options: LoadOptions<'g>,
    /// The channels in a block of `com.microsoft.nchwc`, once they have been looked for.
    pub nchwc_block: OnceCell<Option<usize>>,
    lowered: Cell<usize>,
}

/// What the scopes within one call of a function share. The main graph is a call with nothing.
#[derive(Default)]
struct Call<'g> {
    opsets: &'g [(&'g str, i64)],
    attributes: HashMap<&'g str, &'g Attribute<'g>>,
}

/// The values of one graph or function body, and through `outer` those around it.
pub(super) struct Scope<'g> {
    pub shared: Rc<Shared<'g>>,
    call: Rc<Call<'g>>,
    outer: Option<Rc<Self>>,
    pub depth: usize,
    /// A number that tells apart the trips of the loops around it, if there are any.
    pub trip: Option<Var<'g>>,
    names: RefCell<HashMap<&'g str, Binding<'g>>>,
}

/// What a name stands for.
#[derive(Clone)]
enum Binding<'g> {
    Value(Item<'g>),
    /// An image that ONNX Runtime would hold with its channels in blocks, and that is NCHW here.
    Blocked(Item<'g>),
    /// An optional input that a function's caller left out.
    Skipped,
    /// A constant that cannot be held, and what it is. An error only if it is used.
    Unsupported(&'static str),
}

impl<'g> Scope<'g> {
    pub fn root(
        builder: &'g Builder,
        model: &'g onnx::Model<'g>,
        options: LoadOptions<'g>,
    ) -> Rc<Self> {
        let (functions, (nchwc_block, lowered)) = (Functions::of(model), Default::default());
        let shared = Rc::new(Shared { builder, model, functions, options, nchwc_block, lowered });
        let (call, names) = Default::default();
        Rc::new(Self { shared, call, outer: None, depth: 0, trip: None, names })
    }

    /// The scope of the body of `function`, which sees no outer names, as `node` calls it.
    #[inline(never)]
    pub fn call(&self, function: &'g Function<'g>, node: &'g Node<'g>) -> Result<Rc<Self>> {
        let defaults = function.defaults.iter().map(|(name, value)| (*name, value));
        let given =
            node.attributes.iter().filter_map(|(name, value)| Some((*name, self.resolve(value)?)));
        let call = Call { opsets: &function.opsets, attributes: defaults.chain(given).collect() };
        let body = self.deeper(Rc::new(call), None, self.trip)?;
        for (at, parameter) in function.inputs.iter().enumerate() {
            let value = self.optional(node.inputs.get(at).unwrap_or(&""))?;
            let binding = value.map_or(Binding::Skipped, Binding::Value);
            body.names.borrow_mut().insert(parameter, binding);
        }
        Ok(body)
    }

    /// The scope of a subgraph, on this `trip` if it is repeated.
    #[inline(never)]
    pub fn nested(self: &Rc<Self>, trip: Option<Var<'g>>) -> Result<Rc<Self>> {
        let both = self.trip.zip(trip).map(|(outer, inner)| outer * 0x9e37_79b1u32 + inner);
        self.deeper(self.call.clone(), Some(self.clone()), both.or(trip).or(self.trip))
    }

    fn deeper(
        &self,
        call: Rc<Call<'g>>,
        outer: Option<Rc<Self>>,
        trip: Option<Var<'g>>,
    ) -> Result<Rc<Self>> {
        let depth = self.depth + 1;
        let Shared { options, model, builder, .. } = &*self.shared;
        options.check_nesting(depth)?;
        options.stack.ensure_room(model.nesting * ORDERING_STACK_BYTES)?;
        builder.make_room_briefly(size_of::<Self>())?;
        let (shared, names) = (self.shared.clone(), RefCell::default());
        Ok(Rc::new(Self { shared, call, outer, depth, trip, names }))
    }

    pub fn define(&self, name: &'g str, value: Item<'g>) {
        if let (0, Item::Tensor(var)) = (self.depth, &value) {
            self.shared.builder.name(*var, name);
        }
        self.names.borrow_mut().insert(name, Binding::Value(value));
    }

    #[inline(never)]
    pub fn define_initializers(&self, graph: &'g onnx::Graph<'g>) {
        let constant = |tensor| {
            Binding::Value(Item::Tensor(self.shared.builder.constant(Clone::clone(tensor))))
        };
        let mut names = self.names.borrow_mut();
        names.extend(graph.initializers.iter().map(|(name, tensor)| (*name, constant(tensor))));
        #[cfg(feature = "classical")]
        names.extend(graph.strings.iter().map(|(name, strings)| {
            (*name, Binding::Value(Item::constant_strings(self.shared.builder, strings)))
        }));
        let unsupported = graph.unsupported_initializers.iter();
        names.extend(unsupported.map(|&(name, what)| (name, Binding::Unsupported(what))));
    }

    pub fn mark_blocked(&self, name: &str) {
        if let Some(binding) = self.names.borrow_mut().get_mut(name)
            && let Binding::Value(item) = binding
        {
            *binding = Binding::Blocked(item.clone());
        }
    }

    pub fn is_blocked(&self, name: &str) -> bool {
        matches!(self.names.borrow().get(name), Some(Binding::Blocked(_)))
    }

    pub fn defines(&self, name: &str) -> bool {
        self.names.borrow().contains_key(name)
    }

    pub fn get(&self, name: &str) -> Result<Item<'g>> {
        self.optional(name)?.ok_or_else(|| error!(InvalidModel, "`{name}` has no value"))
    }

    /// The value of `name`, unless that skips an optional input.
    pub fn optional(&self, name: &str) -> Result<Option<Item<'g>>> {
        match (self.names.borrow().get(name), &self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(Binding::Value(value) | Binding::Blocked(value)), _) => Ok(Some(value.clone())),
            (Some(Binding::Skipped), _) => Ok(None),
            (Some(Binding::Unsupported(what)), _) => {
                Err(error!(Unsupported, "`{name}` is {what}, which is not supported"))
            }
            (None, Some(outer)) => outer.optional(name),
            (None, None) => Err(error!(InvalidModel, "nothing defines `{name}`")),
        }
    }

    /// The attribute itself, or the caller's that it refers to, if the caller gave one.
    pub fn resolve(&self, attribute: &'g Attribute<'g>) -> Option<&'g Attribute<'g>> {
        match attribute {
            Attribute::Reference(name) => self.call.attributes.get(name).copied(),
            _ => Some(attribute),
        }
    }

    /// The version of `domain` here.
    pub fn opset(&self, domain: &str) -> Option<i64> {
        let mut opsets = self.call.opsets.iter().chain(&self.shared.model.opsets);
        opsets.find(|(known, _)| *known == domain).map(|&(_, version)| version)
    }

    /// Counts `node` against the limit, and makes sure of the heap for it. Each call of a function
    /// copies its nodes' names and lists anew, so long ones count for more.
    #[inline(never)]
    pub fn count_node(&self, node: &'g Node<'g>) -> Result<()> {
        let length = |attribute: &Attribute| match attribute {
            Attribute::Floats(list) => list.len(),
            Attribute::Ints(list) => list.len(),
            Attribute::Text(text) => text.len().max(1),
            Attribute::Texts(texts) => texts.len().max(1),
            _ => 1,
        };
        let listed =
            node.attributes.iter().filter_map(|(_, value)| self.resolve(value)).map(length);
        let words = listed.sum::<usize>() + node.inputs.len() + node.outputs.len();
        let name = node.name.len() + node.outputs.iter().map(|name| name.len()).sum::<usize>();
        let weight = 1 + (words * size_of::<u64>() + name) / BYTES_PER_NODE;
        let Shared { builder, options, lowered, .. } = &*self.shared;
        lowered.set(lowered.get().saturating_add(weight));
        options.limits.check_nodes(lowered.get())?;
        builder.make_room(2 * name)?;
        let entries = words + name + node.op_type.len();
        builder.make_room_briefly(entries.saturating_mul(BYTES_PER_ENTRY))
    }
}
