//! A decoder's steps: KV caches, block-quantised weights and experts, each with the CPU kernel that it needs.

use pumice::cpu::Isa;
use pumice_core::{
    graph::Var,
    primitive::{Attention, Primitive},
    tensor::{DType, Tensor},
};

use crate::{
    harness::{Case, Sketch, case, on_each_isa},
    quantized_cases::{STORAGES, Storage, check, quantized, quantized_tensor},
};

on_each_isa!(decoder_steps_match, inputs_may_be_rounded_to_bytes);

fn decoder_steps_match(isa: Isa) {
    check(isa, cases());
}

/// Each case with its kernel on the CPU.
pub fn cases() -> Vec<(&'static str, Case)> {
    [appends(), attentions(), products(), magnitudes(), experts()].into_iter().flatten().collect()
}

fn counts<'g>(s: &'g Sketch, sizes: &[usize], counts: &[i64]) -> Var<'g> {
    s.given(Tensor::new(sizes, counts).unwrap())
}

/// `[k, n]`, stored with K last.
fn matrix(s: &Sketch, storage: Storage, form: usize, [k, n, block]: [usize; 3]) -> Var<'_> {
    quantized(s, storage, form, [&[n, k], &[1, block]]).transpose(&[1, 0])
}

fn appends() -> Vec<(&'static str, Case)> {
    // The rows of the cache, of the new part and of the result; what each sequence holds and drops.
    let forms = [
        (DType::F32, [9, 1, 9], [4, 8], [0, 0]),
        (DType::F16, [600, 70, 670], [600, 0], [0, 33]),
        (DType::F32, [0, 5, 5], [0, 0], [0, 2]),
        (DType::F32, [8, 3, 8], [i64::MAX, -1], [i64::MIN, i64::MAX]),
    ];
    let append = |(dtype, rows, held, dropped): (_, [usize; 3], [i64; 2], [i64; 2])| {
        let append = case(format!("append {dtype} {rows:?}"), move |s| {
            let cache = s.input_of(dtype, &[2, 3, rows[0], 20], -1.0, 1.0);
            let new = s.input_of(dtype, &[2, rows[1], 3, 20], -1.0, 1.0).swap(1, 2);
            let [held, dropped] = [held, dropped].map(|it| counts(s, &[2], &it));
            let rows = s.builder.integers(&[rows[2] as i64]);
            vec![cache.apply(Primitive::Append, &[new, held, dropped, rows])]
        });
        ("append", append)
    };
    forms.map(append).into()
}

fn attentions() -> Vec<(&'static str, Case)> {
    // The heads that share keys, their size, and the first and the end of the keys in use.
    let forms = [(3, 64, [0, 17]), (7, 40, [0, 1000]), (1, 128, [301, 777]), (4, 8, [5, 5])];
    let attention = |(sharers, size, bounds): (usize, usize, [i64; 2])| {
        let attention = case(format!("a token of {sharers} heads on keys {bounds:?}"), move |s| {
            let queries = s.input(&[1, 2, sharers, 1, size]);
            let [keys, values] = [(); 2].map(|()| s.input(&[1, 2, 1, 1000, size]));
            let [start, end] = bounds.map(|bound| counts(s, &[1, 1], &[bound]));
            let form = Attention { has_bounds: true, has_sinks: true, ..Attention::scaled(0.7) };
            let sinks = s.input(&[2, sharers, 1, 1]);
            vec![queries.apply(Primitive::Attention(form), &[keys, values, start, end, sinks])]
        });
        ("attention-few", attention)
    };
    forms.map(attention).into()
}

fn products() -> Vec<(&'static str, Case)> {
    let shapes = [[1, 576, 70, 32], [3, 200, 17, 16], [37, 256, 132, 128]];
    let mut cases = Vec::new();
    for (number, storage) in STORAGES.into_iter().enumerate() {
        let (form, [m, k, n, block]) = (number, shapes[number % 3]);
        let tied = case(format!("{m} tokens through a tied table of {storage:?}"), move |s| {
            let table = quantized(s, storage, form, [&[n, k], &[1, block]]);
            let rows = table.gather(s.input_of(DType::I64, &[1, m], -9.0, 9.0), 0);
            vec![rows, rows.matmul(table.transpose(&[1, 0])) + s.input(&[1, m, n])]
        });
        cases.push(("matmul-quantized", tied));
    }
    cases
}

/// Inputs far from 1, and far apart within a row. No product is subnormal, as Vulkan may flush those.
fn magnitudes() -> Vec<(&'static str, Case)> {
    let product = |(number, exponents): (usize, [i32; 2])| {
        let product = case(format!("a token of inputs about 10^{exponents:?}"), move |s| {
            let mut inputs = s.tensor(DType::F32, &[1, 320], -1.0, 1.0).to_vec::<f32>();
            (0..).zip(&mut inputs).for_each(|(at, x)| *x *= 10_f32.powi(exponents[at / 44 % 2]));
            let inputs = s.given(Tensor::new(&[1, 320], &inputs).unwrap());
            let y = inputs.matmul(matrix(s, STORAGES[number], number, [320, 24, 32]));
            vec![y * 10_f32.powi(-exponents[0])]
        });
        ("matmul-quantized", product)
    };
    [[34, 33], [-28, -29], [20, -20]].into_iter().enumerate().map(product).collect()
}

fn experts() -> Vec<(&'static str, Case)> {
    const GROUPS: usize = 5;
    let forms = [(None, [2, 40, 7]), (None, [33, 64, 600]), (Some(0), [2, 96, 24])];
    let product = |(storage, sizes @ [m, k, n]): (Option<usize>, [usize; 3])| {
        let product = case(format!("experts {sizes:?} of storage {storage:?}"), move |s| {
            let weights = match storage {
                Some(at) => matrix(s, STORAGES[at], at, [k, GROUPS * n, 32]),
                None => s.weights(&[GROUPS * n, k]).transpose(&[1, 0]),
            };
            let chosen = s.input_of(DType::I64, &[m], 0.0, GROUPS as f64);
            let product = Primitive::GroupedMatMul { groups: GROUPS };
            vec![s.input(&[m, k]).apply(product, &[weights, chosen])]
        });
        ("matmul-grouped", product)
    };
    forms.into_iter().chain([(Some(2), [50, 64, 132])]).map(product).collect()
}

/// Whole numbers with 127 in every block, which rounding to bytes leaves as they are.
fn exact_in_bytes<'g>(s: &'g Sketch, sizes: &[usize]) -> Var<'g> {
    let mut numbers = s.tensor(DType::I8, sizes, -127.0, 128.0).to_vec::<f32>();
    numbers
        .chunks_mut(sizes[1])
        .flat_map(|row| row.iter_mut().step_by(16))
        .for_each(|x| *x = 127.0);
    s.given(Tensor::new(sizes, &numbers).unwrap())
}

fn inputs_may_be_rounded_to_bytes(isa: Isa) {
    let shapes = [[1, 576, 70, 32], [2, 2112, 17, 64], [7, 48, 130, 16], [45, 256, 33, 128]];
    let mut cases = Vec::new();
    for (number, storage) in STORAGES[..4].iter().copied().enumerate() {
        for (form, sizes @ [m, k, n, block]) in (number..).zip(shapes) {
            let product = case(format!("bytes by {storage:?} weights {sizes:?}"), move |s| {
                let weights = quantized_tensor(s, storage, form, [&[n, k], &[1, block]]);
                let weights = s.builder.quantized(weights.allowing_int8_inputs(true)).unwrap();
                let y = exact_in_bytes(s, &[m, k]).matmul(weights.transpose(&[1, 0]));
                vec![y + s.weights(&[n])]
            });
            cases.push(("matmul-quantized-int8", product));
        }
    }
    check(isa, cases);
}
