//! The rule for a model's `f16` and `bf16`: what it computes in them is held as `f32`.
//!
//! No step of a formula can then overflow, or round to nothing, on its way to a result that fits,
//! whatever comes to be fused. A value is rounded only where the model can see its bits: where it
//! leaves a graph or a subgraph, where it is put into a sequence or a stored tensor, and after a
//! cast, unless arithmetic takes it at once.

use alloc::vec::Vec;

use super::{Builder, Graph, Var};
use crate::{
    Result,
    primitive::{Expr, Primitive, Term, View},
    tensor::{DType, Scalar, Tensor},
};

impl Var<'_> {
    /// Converts as [`DType::encode`] does.
    #[inline(never)]
    pub fn cast(self, dtype: DType) -> Self {
        match dtype {
            _ if dtype == self.dtype() => self,
            _ if self.builder.widens(dtype) => {
                Self { declared: Some(dtype), ..self.converted(DType::F32) }
            }
            _ => self.converted(dtype),
        }
    }

    /// As [`Self::cast`], and stored as `dtype` even if that is a 16-bit float.
    #[inline(never)]
    pub(crate) fn converted(self, dtype: DType) -> Self {
        let stored = self.builder.var(self.value);
        if dtype == stored.dtype() {
            return stored;
        }
        let mut expr = Expr::identity(stored.dtype());
        expr.push(dtype, Term::Cast(0));
        self.builder.add(Primitive::Map(expr), &[stored], None)[0]
    }

    /// With the elements that its type can hold, and stored as that type.
    #[inline(never)]
    pub(crate) fn rounded(self) -> Self {
        self.converted(self.dtype())
    }

    /// The model's own cast to `dtype`. As in ONNX Runtime, arithmetic on a number that was cast to a
    /// half reads the original, so a mask of -3.4e38 stays finite.
    pub(crate) fn explicitly_cast(self, dtype: DType) -> Self {
        if matches!(dtype, DType::F32 | DType::F64) {
            return self.cast(dtype);
        }
        let cast = self.rounded().converted(dtype);
        if dtype.is_half() && !self.dtype().is_half() && cast.constant().is_none() {
            let original = self.converted(DType::F32);
            self.builder.draft().originals.insert(cast.value, original.value);
        }
        cast
    }

    /// This half as arithmetic reads it.
    fn unrounded(self) -> Self {
        let original = self.builder.draft().originals.get(&self.value).copied();
        original.map_or_else(|| self.converted(DType::F32), |value| self.builder.var(value))
    }

    /// Whether a product can take it as it is stored, which saves the memory of a wider copy.
    fn is_weights(self, product: &Primitive) -> bool {
        let takes_weights = product.takes_weights() || matches!(product, Primitive::Recurrent(_));
        takes_weights
            && self.constant().is_some()
            && (*product != Primitive::MatMul || self.rank() == Some(2))
    }
}

impl Builder<'_> {
    /// Follows the rule from here on. Otherwise every value is stored as its type says.
    pub(crate) fn widening_halves(self) -> Self {
        self.draft().widens_halves = true;
        self
    }

    /// A constant of rank 0.
    #[inline(never)]
    pub fn scalar(&self, dtype: DType, value: impl Into<Scalar>) -> Var<'_> {
        let value = value.into();
        if self.widens(dtype) && dtype.round(value).to_f64() != value.to_f64() {
            return self.constant(Tensor::scalar(DType::F32, value)).cast(dtype);
        }
        self.constant(Tensor::scalar(dtype, value))
    }

    /// Takes the graph, with these outputs. Its variables must not be used again.
    pub fn finish(&self, outputs: &[Var]) -> Result<Graph> {
        self.set_origin("an output".into());
        let outputs = outputs.iter().map(|output| output.rounded().value()).collect();
        self.check()?;
        let mut draft = self.draft.replace(Self::new().draft.into_inner());
        let mut root = draft.open.swap_remove(0).block;
        root.outputs = outputs;
        Ok(Graph { values: draft.values, root })
    }

    /// The outputs of `primitive` on `inputs`, of which there is at least one.
    #[inline(never)]
    pub fn apply_many<'g>(&'g self, primitive: Primitive, inputs: &[Var<'g>]) -> Vec<Var<'g>> {
        match inputs.iter().any(|input| self.widens(input.dtype())) {
            true => self.apply_to_halves(primitive, inputs),
            false => self.add(primitive, inputs, None),
        }
    }

    /// Whether a computed value of `dtype` is held as `f32`.
    #[inline(never)]
    fn widens(&self, dtype: DType) -> bool {
        dtype.is_half() && self.draft().widens_halves
    }

    /// [`Self::apply_many`] for `inputs` among which are halves.
    #[inline(never)]
    fn apply_to_halves<'g>(&'g self, primitive: Primitive, inputs: &[Var<'g>]) -> Vec<Var<'g>> {
        let only_moves = primitive.only_moves() && inputs.iter().all(|x| x.declared.is_none());
        // Widening a cache, or what a loop carries, would cost far more than the update does.
        let is_update = match primitive {
            Primitive::Concat { .. } => self.draft().open.len() > 1,
            _ => primitive.is_update(),
        };
        let updates_stored =
            is_update && inputs[0].declared.is_none() && inputs[0].constant().is_none();
        let held = |(at, &x): (usize, &Var<'g>)| match primitive {
            Primitive::View(View::Reinterpret(_)) | Primitive::Sequence(_) => x.rounded(),
            _ if updates_stored => x.rounded(),
            _ if at == 1 && x.is_weights(&primitive) => x,
            Primitive::Shape => x,
            _ if only_moves || !x.dtype().is_half() => x,
            _ => x.unrounded(),
        };
        let held: Vec<_> = inputs.iter().enumerate().map(held).collect();
        let first = inputs[0].dtype();
        let types = primitive.output_types(first);
        let half = (primitive.is_product() && first.is_half()).then_some(first);
        let primitive = match primitive {
            Primitive::Map(expr) => Primitive::Map(in_f32(&expr)),
            other => other,
        };
        let mut outputs = self.add(primitive, &held, half);
        for (y, dtype) in outputs.iter_mut().zip(types) {
            y.declared = (y.dtype() != dtype).then_some(dtype);
        }
        outputs
    }
}

/// One operation on its inputs, with `f32` in the place of each half.
fn in_f32(operation: &Expr) -> Expr {
    let mut wide = Expr::default();
    for &(dtype, term) in operation.terms() {
        wide.push(if dtype.is_half() { DType::F32 } else { dtype }, term);
    }
    wide
}
