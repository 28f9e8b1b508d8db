//! The rule for a model's `f16` and `bf16`: what it computes in them is held as `f32`.
//!
//! No step of a formula can then overflow, or round to nothing, on its way to a result that fits,
//! whatever comes to be fused. A value is rounded only where the model can see its bits: where it
//! leaves a graph or a subgraph, and after a cast, unless arithmetic takes it at once.

use alloc::vec::Vec;

use super::{Builder, Var};
use crate::{
    primitive::{Expr, Primitive, View},
    tensor::DType,
};

impl Var<'_> {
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
            self.builder.state().originals.insert(cast.value, original.value);
        }
        cast
    }

    /// This half as arithmetic reads it.
    fn unrounded(self) -> Self {
        let original = self.builder.state().originals.get(&self.value).copied();
        original.map_or_else(|| self.converted(DType::F32), |value| self.builder.var(value))
    }

    /// Whether a product can take it as it is stored, which saves the memory of a wider copy.
    fn is_weights(self, product: &Primitive) -> bool {
        self.constant().is_some() && (*product != Primitive::MatMul || self.rank() == Some(2))
    }
}

impl Builder<'_> {
    /// Follows the rule from here on. Otherwise every value is stored as its type says.
    pub(crate) fn widening_halves(self) -> Self {
        self.state().widens_halves = true;
        self
    }

    /// Whether a computed value of `dtype` is held as `f32`.
    #[inline(never)]
    pub(super) fn widens(&self, dtype: DType) -> bool {
        dtype.is_half() && self.state().widens_halves
    }

    /// [`Self::apply_many`] for `inputs` among which are halves.
    #[inline(never)]
    pub(super) fn apply_to_halves<'g>(
        &'g self,
        primitive: Primitive,
        inputs: &[Var<'g>],
    ) -> Vec<Var<'g>> {
        let only_moves = primitive.only_moves() && inputs.iter().all(|x| x.declared.is_none());
        let held = |(at, &x): (usize, &Var<'g>)| match primitive {
            Primitive::View(View::Reinterpret(_)) => x.rounded(),
            Primitive::MatMul | Primitive::Conv(_) if at == 1 && x.is_weights(&primitive) => x,
            Primitive::Shape => x,
            _ if only_moves || !x.dtype().is_half() => x,
            _ => x.unrounded(),
        };
        let held: Vec<_> = inputs.iter().enumerate().map(held).collect();
        let first = inputs[0].dtype();
        let (types, half) =
            (primitive.output_types(first), primitive.is_product().then_some(first));
        let primitive = match primitive {
            Primitive::Map(expr) => Primitive::Map(in_f32(&expr)),
            other => other,
        };
        let outputs = self.add(primitive, &held, half.filter(|half| half.is_half()));
        let declare = |(y, dtype): (Var<'g>, DType)| Var {
            declared: (y.dtype() != dtype).then_some(dtype),
            ..y
        };
        outputs.into_iter().zip(types).map(declare).collect()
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
