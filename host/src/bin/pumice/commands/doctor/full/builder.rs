//! Small ONNX models that are written here, and inputs for them.

use pumice::{DType, Model, Result, Scalar, Tensor};
use pumice_core::onnx::{self, Attribute, Graph, Node, write::write_model};

/// A value of the model. The few names that are made live as long as the command.
pub type Name = &'static str;
pub type Attributes = Vec<(&'static str, Attribute<'static>)>;

const OPSET: i64 = 25;

/// A model under construction.
pub struct ModelBuilder {
    /// The type of the inputs and weights that follow.
    pub dtype: DType,
    graph: Graph<'static>,
    inputs: Vec<(Name, Source)>,
    names: usize,
}

enum Source {
    Random(DType, Vec<usize>),
    Fixed(Box<Tensor>),
}

impl ModelBuilder {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, graph: Graph::new([]), inputs: Vec::new(), names: 0 }
    }

    /// An input that differs from run to run.
    pub fn input(&mut self, shape: &[usize]) -> Name {
        self.declare(self.dtype, shape, Source::Random(self.dtype, shape.into()))
    }

    /// An input that is always `tensor`.
    pub fn fixed_input(&mut self, tensor: Tensor) -> Name {
        self.declare(tensor.dtype(), &tensor.shape().clone(), Source::Fixed(tensor.into()))
    }

    /// An image of `size`, which is given as an NV12 frame of `frame_size` and the crop that is all of it.
    pub fn camera_input(&mut self, size: [usize; 2], [rows, columns]: [usize; 2]) -> Result<Name> {
        let frame = Source::Random(DType::U8, vec![rows * 3 / 2, columns]);
        let image = self.declare(self.dtype, &[1, 3, size[0], size[1]], frame);
        let crop = Tensor::new(&[4], &[0, 0, columns as i32, rows as i32])?;
        self.inputs.push((format!("{image}.crop").leak(), Source::Fixed(crop.into())));
        Ok(image)
    }

    pub fn weights(&mut self, shape: &[usize]) -> Result<Name> {
        random(self.dtype, shape, self.names as u64).map(|tensor| self.constant(tensor))
    }

    pub fn integers(&mut self, values: &[i64]) -> Result<Name> {
        Tensor::new(&[values.len()], values).map(|tensor| self.constant(tensor))
    }

    pub fn constant(&mut self, tensor: Tensor) -> Name {
        let name = self.name();
        self.graph.initializers.push((name, tensor));
        name
    }

    pub fn node(
        &mut self,
        operator: &'static str,
        inputs: &[Name],
        attributes: Attributes,
    ) -> Name {
        let [output] = self.node_giving(operator, inputs, attributes);
        output
    }

    pub fn node_giving<const N: usize>(
        &mut self,
        operator: &'static str,
        inputs: &[Name],
        attributes: Attributes,
    ) -> [Name; N] {
        let outputs = std::array::from_fn(|_| self.name());
        self.graph.nodes.push(Node { attributes, ..Node::new(operator, inputs, &outputs) });
        outputs
    }

    /// A node of com.microsoft.
    pub fn contributed<const N: usize>(
        &mut self,
        operator: &'static str,
        inputs: &[Name],
        attributes: Attributes,
    ) -> [Name; N] {
        let outputs = self.node_giving(operator, inputs, attributes);
        self.graph.nodes.last_mut().expect("it was just added").domain = "com.microsoft";
        outputs
    }

    pub fn output(&mut self, name: Name) {
        self.graph = std::mem::take(&mut self.graph).output(name);
    }

    pub fn model(&self) -> Result<Model> {
        Model::from_bytes(write_model(&onnx::Model::new(OPSET, self.graph.clone())))
    }

    /// The inputs of run number `run`, in the model's order.
    pub fn inputs(&self, run: u64) -> Result<Vec<(Name, Tensor)>> {
        let tensor = |(index, (name, source)): (u64, &(Name, Source))| match source {
            Source::Random(dtype, shape) => Ok((*name, random(*dtype, shape, run << 32 | index)?)),
            Source::Fixed(tensor) => Ok((*name, Tensor::clone(tensor))),
        };
        (1 << 16..).zip(&self.inputs).map(tensor).collect()
    }

    fn declare(&mut self, dtype: DType, shape: &[usize], source: Source) -> Name {
        let name = self.name();
        self.graph = std::mem::take(&mut self.graph).input(name, dtype, shape);
        self.inputs.push((name, source));
        name
    }

    fn name(&mut self) -> Name {
        self.names += 1;
        format!("{}_{}", self.dtype, self.names).leak()
    }
}

/// Floats from -2 to 2 in steps that bf16 holds, bytes over their whole range, and other integers
/// from -9 to 9 or as much of that as their type has.
fn random(dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut generator = fastrand::Rng::with_seed(seed);
    let value = |_| match dtype {
        _ if dtype.is_float() => Scalar::Float(f64::from(generator.i32(-64..=64)) / 32.0),
        _ if dtype.size() == 1 => dtype.decode(generator.u64(..1 << bits_of(dtype))),
        DType::U16 | DType::U32 | DType::U64 => generator.i64(0..=9).into(),
        _ => generator.i64(-9..=9).into(),
    };
    Tensor::from_scalars(dtype, shape, (0..shape.iter().product()).map(value))
}

fn bits_of(dtype: DType) -> u32 {
    if dtype == DType::Bool { 1 } else { dtype.bits() }
}
