//! Products that round their operands to `bf16`, on a processor that multiplies those.

use pumice::cpu::Isa;
use pumice_core::{
    primitive::{Attention, Conv, Primitive},
    tensor::{DType, Tensor},
};

use crate::{
    cases::window,
    gpu::{
        products::residual,
        step::{Trial, Views, floats, random},
    },
    harness::cpu,
};

/// Numbers that rounding leaves as they are, so that the answers must be those of `f32`.
fn exact(sizes: &[usize]) -> Tensor {
    Tensor::new(sizes, &random(DType::BF16, sizes).to_vec::<f32>()).unwrap()
}

fn trials() -> Vec<Trial> {
    // Odd lengths of K leave half a pair, and the long ones take several blocks.
    let matmul = |[m, k, n]: [usize; 3]| {
        let operands = [exact(&[m, k]), random(DType::BF16, &[k, n])];
        Trial::new(format!("{m}x{k}x{n}"), Primitive::MatMul, &operands).runs("matmul-bf16")
    };
    let conv = |[inputs, outputs, groups, taps, stride]: [usize; 5]| {
        let window = window(2, stride, 1, (taps / 2, 0));
        let conv = Primitive::Conv(Conv { window, groups, transposed: None });
        let weights = random(DType::BF16, &[outputs, inputs / groups, taps, taps]);
        let operands = [exact(&[2, inputs, 9, 14]).channels_last(), weights];
        Trial::new(format!("{inputs} to {outputs}"), conv, &operands).runs("conv-bf16")
    };
    let layer =
        [exact(&[7, 40]), random(DType::BF16, &[40, 300]), floats(&[300]), floats(&[7, 300])];
    let layer = Trial::new("layer", Primitive::MatMul, &layer).epilogue(residual());
    let matmuls = [[1, 24, 24], [5, 33, 47], [211, 64, 130], [13, 2101, 65]].map(matmul);
    let convs = [[33, 70, 1, 1, 1], [3, 32, 1, 7, 2], [50, 48, 2, 3, 2]].map(conv);
    let all = matmuls.into_iter().chain(convs).chain([layer.runs("matmul-bf16")]);
    all.map(|trial| trial.weights().may_round_to(DType::BF16)).collect()
}

#[test]
#[cfg_attr(not(host_has = "avx512bf16"), ignore = "this processor lacks AVX-512 BF16")]
fn products_of_numbers_that_bf16_holds_are_those_of_f32() {
    for device in [1, 3].map(|threads| cpu(Isa::Avx512, threads)) {
        for trial in trials() {
            let kernel = trial.prepare(device.begin(None).as_mut()).unwrap();
            assert_eq!(trial.check(device.as_ref(), kernel), Ok(()), "{}", trial.name);
        }
    }
}

#[test]
#[cfg_attr(not(host_has = "avx512bf16"), ignore = "this processor lacks AVX-512 BF16")]
fn attention_is_within_the_rounding_of_its_weights() {
    let device = cpu(Isa::Avx512, 2);
    for [queries, keys, size] in [[37, 37, 32], [110, 701, 25]] {
        let operands = [queries, keys, keys].map(|length| exact(&[3, length, size]));
        let attention = Primitive::Attention(Attention::scaled(0.2));
        let plain = Trial::new("attention", attention, &operands).runs("attention");
        let rounding = plain.clone().may_round_to(DType::BF16).runs("attention-bf16");
        let [expected, found] = [plain, rounding].map(|trial| {
            let kernel = trial.prepare(device.begin(None).as_mut()).unwrap();
            trial.run(device.as_ref(), kernel).unwrap()[0].to_vec::<f32>()
        });
        // The weights sum to 1, each is off by at most 2⁻⁸ of itself, and no value exceeds 2.
        assert!(expected.iter().zip(&found).all(|(a, b)| (a - b).abs() <= 2.0 / 256.0));
    }
}
