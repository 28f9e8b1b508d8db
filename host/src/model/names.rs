//! Finding a model's inputs and outputs by name.

use std::collections::HashMap;

use pumice_core::{
    Error, Result, ensure, error,
    model::{Signature, TensorSpec},
    tensor::Shape,
};

/// A session's signature, with the tables that find a name in it without a search or the heap.
#[derive(Debug)]
pub struct IndexedSignature {
    pub signature: Signature,
    inputs: HashMap<String, usize>,
    outputs: HashMap<String, usize>,
}

impl IndexedSignature {
    pub fn new(signature: Signature) -> Self {
        Self { inputs: table(&signature.inputs), outputs: table(&signature.outputs), signature }
    }

    pub fn input_index(&self, name: &str) -> Result<usize> {
        self.inputs.get(name).copied().ok_or_else(|| absent(&self.signature.inputs, "input", name))
    }

    pub fn output_index(&self, name: &str) -> Result<usize> {
        let specs = &self.signature.outputs;
        self.outputs.get(name).copied().ok_or_else(|| absent(specs, "output", name))
    }

    pub fn order_inputs<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>> {
        let specs = &self.signature.inputs;
        let places = place(specs, &self.inputs, named)?;
        let required = &specs[..self.signature.required_inputs()];
        let missing = required.iter().zip(&places).filter(|(_, place)| place.is_none());
        let missing = list(missing.map(|(spec, _)| spec));
        ensure!(missing.is_empty(), BadInput, "no input is given for {missing}");
        Ok(places.into_iter().flatten().collect())
    }
}

/// From names to the positions of a [`Signature`]. The error for a wrong name lists the right ones.
pub trait SignatureExt {
    /// The position of the input called `name`.
    fn input_index(&self, name: &str) -> Result<usize>;

    /// Puts `named` things, at most one for each input, in the places of their inputs.
    fn place_inputs<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<Option<T>>>;

    /// The shape of each input: the one `given` for it, or else the one that the model fixes.
    fn input_shapes(&self, given: &[(String, Shape)]) -> Result<Vec<Shape>>;
}

impl SignatureExt for Signature {
    fn input_index(&self, name: &str) -> Result<usize> {
        let position = self.inputs.iter().position(|spec| spec.name == name);
        position.ok_or_else(|| absent(&self.inputs, "input", name))
    }

    fn place_inputs<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<Option<T>>> {
        place(&self.inputs, &table(&self.inputs), named)
    }

    fn input_shapes(&self, given: &[(String, Shape)]) -> Result<Vec<Shape>> {
        let given = self.place_inputs(given.iter().map(|(name, shape)| (name, shape)))?;
        self.inputs.iter().zip(given).map(|(spec, given)| spec.shape(given)).collect()
    }
}

fn place<T>(
    inputs: &[TensorSpec],
    table: &HashMap<String, usize>,
    named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
) -> Result<Vec<Option<T>>> {
    let mut places: Vec<_> = inputs.iter().map(|_| None).collect();
    for (name, thing) in named {
        let name = name.as_ref();
        let index = *table.get(name).ok_or_else(|| absent(inputs, "input", name))?;
        let earlier = places[index].replace(thing);
        ensure!(earlier.is_none(), BadInput, "input `{name}` is given twice");
    }
    Ok(places)
}

/// The first position of each name.
fn table(specs: &[TensorSpec]) -> HashMap<String, usize> {
    specs.iter().enumerate().rev().map(|(index, spec)| (spec.name.clone(), index)).collect()
}

fn absent(specs: &[TensorSpec], kind: &str, name: &str) -> Error {
    match specs {
        [] => error!(BadInput, "the model has no {kind} `{name}`, nor any other"),
        _ => error!(BadInput, "the model has no {kind} `{name}`; it has {}", list(specs)),
    }
}

fn list<'a>(specs: impl IntoIterator<Item = &'a TensorSpec>) -> String {
    let describe = |spec: &TensorSpec| format!("`{}` ({spec})", spec.name);
    specs.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}
