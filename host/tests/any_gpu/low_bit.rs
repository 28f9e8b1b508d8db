//! A few rows in f16 by weights of a few bits, which a GPU multiplies in a way of its own.

use pumice::{DType, DeviceChoice, Model, Options, Result, Session, Tensor};
use pumice_core::onnx::{Graph, Node};

use crate::{models::load, options};

const COLUMNS: usize = 21;

fn halves(sizes: &[usize], number: impl Fn(usize) -> f64) -> Result<Tensor> {
    Tensor::from_scalars(DType::F16, sizes, (0..sizes.iter().product()).map(|at| number(at).into()))
}

fn scattered(at: usize) -> usize {
    at * at / 7 + at * 151
}

/// With `points`, its zero points are stored.
fn product([rows, k, bits, block]: [usize; 4], points: bool) -> Result<Model> {
    let blocks = k.div_ceil(block);
    let bytes = |sizes: &[usize]| {
        let all: Vec<_> = (0..sizes.iter().product()).map(|at| scattered(at) as u8).collect();
        Tensor::new(sizes, &all)
    };
    let inputs = &["x", "weights", "scales", "points"][..3 + usize::from(points)];
    let settings = [("K", k), ("N", COLUMNS), ("bits", bits), ("block_size", block)];
    let node = Node { domain: "com.microsoft", ..Node::new("MatMulNBits", inputs, &["y"]) };
    let node = settings.into_iter().fold(node, |node, (name, it)| node.with(name, it as i64));
    let scale = |at| (scattered(at) % 9) as f64 / 512.0 - 0.01;
    let graph = Graph::new([node])
        .input("x", DType::F16, &[rows, k])
        .initializer("weights", bytes(&[COLUMNS, blocks, block * bits / 8])?)
        .initializer("scales", halves(&[COLUMNS, blocks], scale)?)
        .initializer("points", bytes(&[COLUMNS, (blocks * bits).div_ceil(8)])?);
    Ok(load(graph.output("y")))
}

#[test]
#[ignore = "needs a GPU or the stand-in, named by PUMICE_DEVICE"]
fn few_rows_match_whatever_their_range() -> Result<()> {
    let forms =
        [[1, 320, 4, 32], [3, 203, 4, 16], [2, 80, 2, 16], [1, 192, 2, 64], [4, 250, 8, 128]];
    for (number, form @ [rows, k, ..]) in forms.into_iter().enumerate() {
        let model = product(form, number % 2 == 1)?;
        let gpu = Session::new(model.clone(), &options().cpu_fallback(false))?;
        let plain = Session::new(model, &Options::new().device(DeviceChoice::Portable))?;
        for (size, odd_one) in [(1.0, 1.0), (1e-2, 0.0), (50.0, 2e4), (1.0, f64::INFINITY)] {
            let usual = |at| ((scattered(at) % 101) as f64 / 50.0 - 1.0) * size;
            let x = halves(&[rows, k], |at| if at == k - 2 { odd_one } else { usual(at) })?;
            let found = gpu.run([("x", &x)])?["y"].to_vec::<f32>();
            let wanted = plain.run([("x", &x)])?["y"].to_vec::<f32>();
            let largest =
                wanted.iter().filter(|it| it.is_finite()).fold(0.0, |most, it| it.abs().max(most));
            for (ours, theirs) in found.into_iter().zip(wanted) {
                let is_alike = ours == theirs || ours.is_nan() && theirs.is_nan();
                let is_close = (ours - theirs).abs() <= 2e-3 * largest;
                assert!(is_alike || is_close, "{form:?} with {odd_one}: {ours}, not {theirs}");
            }
        }
    }
    Ok(())
}
