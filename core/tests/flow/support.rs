//! Small ONNX graphs written as text, and a way to run them.

use std::sync::Arc;

use pumice_core::{
    Result,
    device::Device,
    memory::{Arena, Budget, ExtendStrategy, HeapSource},
    model::Model,
    onnx::{self, Attribute, Graph, Node, Type, ValueInfo},
    program::{Context, PrepareOptions, Program},
    tensor::{DType, Element, Tensor},
};

use crate::meter::{Counts, Meter};

/// A node from `outputs = Operator inputs`, where `_` skips a name.
pub fn node(text: &'static str) -> Node<'static> {
    let names = |list: &'static str| list.split_whitespace().map(|name| name.trim_matches('_'));
    let (outputs, call) = text.split_once('=').unwrap();
    let mut call = names(call);
    let op_type = call.next().unwrap();
    Node { op_type, inputs: call.collect(), outputs: names(outputs).collect(), ..Node::default() }
}

pub fn with<const N: usize>(
    text: &'static str,
    attributes: [(&'static str, Attribute<'static>); N],
) -> Node<'static> {
    Node { attributes: attributes.into(), ..node(text) }
}

pub fn constant(name: &'static str, value: Tensor) -> Node<'static> {
    Node { outputs: vec![name], ..with("= Constant", [("value", Attribute::Tensor(value))]) }
}

/// A graph with the untyped values of `inputs -> outputs`.
pub fn graph(names: &'static str, nodes: impl Into<Vec<Node<'static>>>) -> Graph<'static> {
    let (inputs, outputs) = names.split_once("->").unwrap();
    let [inputs, outputs] = [inputs, outputs].map(|list| {
        list.split_whitespace().map(|name| ValueInfo { name, value_type: None }).collect()
    });
    Graph { inputs, outputs, nodes: nodes.into(), ..Graph::default() }
}

pub fn body(names: &'static str, nodes: impl Into<Vec<Node<'static>>>) -> Attribute<'static> {
    Attribute::Graph(graph(names, nodes))
}

pub fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::new(&[elements.len()], elements).unwrap()
}

pub fn zeros(sizes: &[usize]) -> Tensor {
    Tensor::new(sizes, &vec![0.0_f32; sizes.iter().product()]).unwrap()
}

pub fn scalar<T: Element>(value: T) -> Tensor {
    Tensor::scalar(T::DTYPE, value)
}

/// A tensor type of which only the rank is declared.
pub fn open(dtype: DType, rank: usize) -> Type<'static> {
    Type::Tensor { dtype: Some(dtype), dims: Some(vec![onnx::Dim::Unknown; rank]) }
}

/// A model on the portable kernels, and the work that it has given them.
pub struct Runner(pub Context, pub Arc<Counts>);

impl Runner {
    pub fn new(graph: Graph<'static>, types: &[Type<'static>]) -> Result<Self> {
        Self::within(graph, types, None)
    }

    pub fn within(
        graph: Graph<'static>,
        types: &[Type<'static>],
        limit: Option<usize>,
    ) -> Result<Self> {
        Self::on(1, graph, types, limit)
    }

    /// Of two `devices`, the first is taken for an accelerator.
    pub fn on(
        devices: usize,
        mut graph: Graph<'static>,
        types: &[Type<'static>],
        limit: Option<usize>,
    ) -> Result<Self> {
        for (input, declared) in graph.inputs.iter_mut().zip(types) {
            input.value_type = Some(declared.clone());
        }
        let model = Model::from_onnx(&onnx::Model { graph, ..Default::default() })?;
        let arena = Arena::new(Box::new(HeapSource), ExtendStrategy::default(), Budget::new(limit));
        let counts = Arc::<Counts>::default();
        let device: Arc<dyn Device> = Arc::new(Meter(arena, counts.clone()));
        let program = Program::prepare(&model, &vec![device; devices], &PrepareOptions::default())?;
        Ok(Self(Context::new(program)?, counts))
    }

    /// For inputs of the types and ranks of `examples`.
    pub fn like(graph: Graph<'static>, examples: &[Tensor]) -> Self {
        let types: Vec<_> = examples.iter().map(|x| open(x.dtype(), x.shape().len())).collect();
        Self::new(graph, &types).unwrap()
    }

    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.run(&inputs.iter().map(Tensor::borrow).collect::<Result<Vec<_>>>()?)?;
        (0..self.0.program().signature().outputs.len()).map(|at| self.0.output(at)).collect()
    }
}

pub fn run(graph: Graph<'static>, inputs: &[Tensor]) -> Vec<Tensor> {
    Runner::like(graph, inputs).run(inputs).unwrap()
}

#[track_caller]
pub fn assert_holds(tensor: &Tensor, shape: &[usize], elements: &[i64]) {
    let elements: Vec<_> = elements.iter().map(|&element| element as f64).collect();
    assert_eq!((&tensor.shape()[..], tensor.to_vec::<f64>()), (shape, elements));
}
