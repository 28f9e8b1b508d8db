//! Grows an ONNX graph as the fuzzer's bytes say. Loading tells each result's sizes, and a step that
//! does not fit is taken back. All operators are continuous, so roundings stay small.

use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::Unstructured;
use pumice_core::{
    model::Dimension,
    onnx::{Attribute, Graph, Node},
    tensor::{DType, Tensor},
};

const MOST_STEPS: usize = 12;
const MOST_ELEMENTS: usize = 6000;
const SIZES: [usize; 12] = [2, 1, 1, 3, 4, 5, 8, 9, 16, 17, 33, 0];

static NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..512).map(|at| format!("v{at}")).collect());

type Name = &'static str;

/// A graph without ports, and its inputs.
pub fn grow(choices: Unstructured) -> (Graph<'static>, Vec<(Name, Tensor)>) {
    let mut grower =
        Grower { choices, graph: Graph::new([]), inputs: vec![], pool: vec![], named: 0 };
    let sizes: Vec<usize> = (0..grower.pick(&[4, 4, 3, 2, 1])).map(|_| grower.size()).collect();
    if sizes.iter().product::<usize>() <= MOST_ELEMENTS {
        let first = grower.floats(&sizes, true);
        grower.pool.push((first, sizes));
        (0..MOST_STEPS).for_each(|_| grower.try_step());
    }
    (grower.graph, grower.inputs)
}

struct Grower<'a> {
    choices: Unstructured<'a>,
    graph: Graph<'static>,
    inputs: Vec<(Name, Tensor)>,
    /// The float values so far, and their sizes.
    pool: Vec<(Name, Vec<usize>)>,
    named: usize,
}

impl Grower<'_> {
    fn try_step(&mut self) {
        if self.choices.is_empty() {
            return;
        }
        let before = (self.graph.clone(), self.inputs.clone());
        // Mostly the latest, so that chains form.
        let back = self.pick(&[0, 0, 0, 1, 2, 5]).min(self.pool.len() - 1);
        let (x, sizes) = self.pool[self.pool.len() - 1 - back].clone();
        let result = self.step(x, &sizes);
        match self.sizes_of(result) {
            Some(sizes) => self.pool.push((result, sizes)),
            None => (self.graph, self.inputs) = before,
        }
    }

    fn sizes_of(&self, name: Name) -> Option<Vec<usize>> {
        let model = crate::load(crate::declared(&self.graph, &self.inputs, 0, &[name])).ok()?;
        let dims = model.signature.outputs[0].dims.as_ref()?;
        let sizes: Vec<usize> = dims.iter().map(Dimension::size).collect::<Option<_>>()?;
        let room = sizes.iter().map(|&size| size.max(1)).product::<usize>();
        (!sizes.is_empty() && room <= MOST_ELEMENTS).then_some(sizes)
    }

    fn step(&mut self, x: Name, sizes: &[usize]) -> Name {
        let (rank, last) = (sizes.len(), sizes[sizes.len() - 1]);
        let axis = self.below(rank) as i64 - self.pick(&[0, rank as i64]);
        match self.below(21) {
            0 | 1 => {
                let operator = self.pick(&[
                    "Relu",
                    "Tanh",
                    "Sigmoid",
                    "Gelu",
                    "HardSwish",
                    "LeakyRelu",
                    "Neg",
                    "Abs",
                    "Erf",
                    "Softplus",
                ]);
                self.node(operator, &[x], [])
            }
            2..=4 => {
                let (operator, other) =
                    (self.pick(&["Add", "Mul", "Sub", "Max", "Min"]), self.partner(sizes));
                let operands = self.pick(&[[x, other], [other, x]]);
                self.node(operator, &operands, [])
            }
            5 => {
                let (width, is_input) = (self.size(), self.pick(&[false, false, true]));
                let right = self.floats(&[last, width], is_input);
                self.node("MatMul", &[x, right], [])
            }
            6 | 7 if rank > 2 => self.convolution(x, sizes),
            8 if rank > 2 => {
                let (operator, ceil) = (self.pick(&["MaxPool", "AveragePool"]), self.pick(&[0, 1]));
                let (kernel, strides) =
                    (self.list(rank - 2, &[2, 3]), self.list(rank - 2, &[1, 2]));
                let pads = self.list(2 * (rank - 2), &[0, 1]);
                self.node(
                    operator,
                    &[x],
                    [
                        ("kernel_shape", kernel.into()),
                        ("strides", strides.into()),
                        ("pads", pads.into()),
                        ("ceil_mode", ceil.into()),
                    ],
                )
            }
            9 => {
                let mut order: Vec<i64> = (0..rank as i64).collect();
                (0..rank).for_each(|at| order.swap(at, self.below(at + 1)));
                self.node("Transpose", &[x], [("perm", order.into())])
            }
            10 => {
                let bounds = [
                    self.pick(&[0, 1, -1, -3]),
                    self.pick(&[i64::MAX, -1, 2, i64::MIN]),
                    axis,
                    self.pick(&[1, 1, 2, -1]),
                ];
                let [start, end, axis, step] = bounds.map(|bound| self.integers(&[bound]));
                self.node("Slice", &[x, start, end, axis, step], [])
            }
            11 => {
                // An empty vector joins any rank, but only where loading knows it to be empty.
                let other = self.earlier();
                let fits = self.pool.iter().any(|(name, own)| *name == other && own.len() == rank);
                let other = if fits { other } else { x };
                let parts = self.pick(&[[x, other], [other, x]]);
                self.node("Concat", &parts, [("axis", axis.into())])
            }
            12 => {
                let (operator, keeps) = (
                    self.pick(&["ReduceMean", "ReduceMax", "ReduceSum", "ReduceL2"]),
                    self.pick(&[1, 0]),
                );
                let axes = self.integers(&[axis]);
                self.node(operator, &[x, axes], [("keepdims", keeps.into())])
            }
            13 => self.node("Softmax", &[x], [("axis", axis.into())]),
            14 => {
                let [scale, bias] = [(); 2].map(|()| self.floats(&[last], false));
                self.node("LayerNormalization", &[x, scale, bias], [("epsilon", 0.1_f32.into())])
            }
            15 => {
                let amounts = self.list(2, &[1, 0, 2, -1]);
                let (amounts, axes) = (self.integers(&amounts), self.integers(&[axis]));
                let mode = self.pick(&["constant", "edge", "reflect"]);
                self.node("Pad", &[x, amounts, "", axes], [("mode", mode.into())])
            }
            16 => {
                let indices = self.list(3, &[0, -1, 1]);
                let indices = self.integers(&indices);
                self.node("Gather", &[x, indices], [("axis", axis.into())])
            }
            17 => {
                let (factor, mode) =
                    (self.pick(&[2.0_f32, 0.5, 3.0]), self.pick(&["nearest", "linear", "cubic"]));
                let scales = self.constant(Tensor::new(&[1], &[factor]).unwrap());
                self.node(
                    "Resize",
                    &[x, "", scales],
                    [("mode", mode.into()), ("axes", vec![axis].into())],
                )
            }
            18 => {
                let (keys, values) = (self.earlier(), self.earlier());
                let mut order: Vec<i64> = (0..rank as i64).collect();
                order.swap(rank.saturating_sub(2), rank - 1);
                let keys = self.node("Transpose", &[keys], [("perm", order.into())]);
                let scores = self.node("MatMul", &[x, keys], []);
                let weights = self.node("Softmax", &[scores], []);
                self.node("MatMul", &[weights, values], [])
            }
            _ => {
                let (operator, shape) = (
                    self.pick(&["Reshape", "Reshape", "Expand"]),
                    self.computed_shape(sizes.contains(&0)),
                );
                let result = self.node(operator, &[x, shape], []);
                self.node("Shape", &[result], []);
                result
            }
        }
    }

    fn convolution(&mut self, x: Name, sizes: &[usize]) -> Name {
        let (axes, channels) = (sizes.len() - 2, sizes[1]);
        let (groups, is_transposed) = (self.pick(&[1, 1, channels.max(1), 2]), self.below(4) == 3);
        let each = if groups > 2 { 1 } else { self.size() };
        let filters =
            if is_transposed { [channels, each] } else { [each * groups, channels / groups] };
        let kernel = (0..axes).map(|axis| if axis < 2 { self.pick(&[3, 1, 2, 5]) } else { 1 });
        let shape: Vec<usize> = filters.into_iter().chain(kernel).collect();
        let (weights, bias) = (self.floats(&shape, false), self.floats(&[each * groups], false));
        let attributes = [
            ("group", (groups as i64).into()),
            ("strides", self.list(axes, &[1, 1, 2]).into()),
            ("dilations", self.list(axes, &[1, 1, 1, 2]).into()),
            ("pads", self.list(2 * axes, &[1, 0, 2]).into()),
        ];
        self.node(
            if is_transposed { "ConvTranspose" } else { "Conv" },
            &[x, weights, bias],
            attributes,
        )
    }

    /// Sizes of earlier values, or their products, as exporters write them.
    fn computed_shape(&mut self, is_for_empty: bool) -> Name {
        let size = |grower: &mut Self| {
            let (source, axis) = (grower.earlier(), grower.pick(&[0, -1, 1, 2]));
            let (shape, axis) = (grower.node("Shape", &[source], []), grower.integers(&[axis]));
            grower.node("Gather", &[shape, axis], [])
        };
        let part = |grower: &mut Self| match grower.below(6) {
            0..=2 => size(grower),
            3 => {
                let factors = [size(grower), size(grower)];
                grower.node("Mul", &factors, [])
            }
            _ => {
                let fixed = grower.pick(&[-1, -1, 0, 1, 2]);
                grower.integers(&[fixed])
            }
        };
        let mut parts: Vec<_> = (0..=self.below(3)).map(|_| part(self)).collect();
        // docs/operators.md excepts two computed zeros with no -1 beside them.
        if is_for_empty && parts.len() > 1 {
            let at = self.below(parts.len());
            parts[at] = self.integers(&[-1]);
        }
        self.node("Concat", &parts, [("axis", 0.into())])
    }

    /// An earlier value, or a new one that broadcasts to `sizes`.
    fn partner(&mut self, sizes: &[usize]) -> Name {
        if self.pick(&[true, false]) {
            return self.earlier();
        }
        let kept = &sizes[self.below(sizes.len() + 1)..];
        let kept: Vec<usize> = kept.iter().map(|&size| self.pick(&[size, 1])).collect();
        let is_input = self.pick(&[false, true]);
        self.floats(&kept, is_input)
    }

    fn earlier(&mut self) -> Name {
        let back = self.below(self.pool.len());
        self.pool[self.pool.len() - 1 - back].0
    }

    fn node<const N: usize>(
        &mut self,
        operator: Name,
        inputs: &[Name],
        attributes: [(Name, Attribute<'static>); N],
    ) -> Name {
        let name = self.name();
        self.graph
            .nodes
            .push(Node { attributes: attributes.into(), ..Node::new(operator, inputs, &[name]) });
        name
    }

    fn floats(&mut self, sizes: &[usize], is_input: bool) -> Name {
        let mut random = fastrand::Rng::with_seed(self.named as u64);
        let reach = if is_input { 2.0 } else { 0.6 };
        let values = (0..sizes.iter().product()).map(|_| ((random.f32() - 0.5) * reach).into());
        let tensor = Tensor::from_scalars(DType::F32, sizes, values).unwrap();
        if !is_input {
            return self.constant(tensor);
        }
        let name = self.name();
        self.inputs.push((name, tensor));
        name
    }

    fn integers(&mut self, elements: &[i64]) -> Name {
        self.constant(Tensor::new(&[elements.len()], elements).unwrap())
    }

    fn constant(&mut self, tensor: Tensor) -> Name {
        let name = self.name();
        self.graph.initializers.push((name, tensor));
        name
    }

    fn name(&mut self) -> Name {
        self.named += 1;
        &NAMES[self.named]
    }

    fn list(&mut self, length: usize, choices: &[i64]) -> Vec<i64> {
        (0..length).map(|_| self.pick(choices)).collect()
    }

    fn size(&mut self) -> usize {
        self.pick(&SIZES)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn below(&mut self, bound: usize) -> usize {
        self.choices.choose_index(bound).unwrap()
    }
}
