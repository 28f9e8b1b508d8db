//! The chances of classes, from those of their pairs.

use super::call::Call;
use crate::Result;

/// LIBSVM stops at so many rounds, or at this error over the number of classes. Its answers, and so
/// scikit-learn's, are those of the round that it stops at.
const ROUNDS: usize = 100;
const TOLERANCE: f32 = 0.005;

pub fn workspace_bytes(classes: usize) -> usize {
    classes.saturating_mul(classes + 1).saturating_mul(size_of::<f32>())
}

/// Minimises `pᵀQp` over the chances `p`, one at a time.
pub fn couple(call: &Call, classes: usize, chances: &mut [f32], room: &mut [f32]) -> Result<()> {
    let (q, slopes) = room.split_at_mut(classes * classes);
    let rows = call.numbers::<f32>(0).chunks(call.layouts[0].shape[1]);
    for (wins, p) in rows.zip(chances.chunks_mut(classes)) {
        q.fill(0.0);
        let pairs = (0..classes).flat_map(|i| (i + 1..classes).map(move |j| (i, j)));
        for ((i, j), &win) in pairs.zip(wins) {
            let loss = 1.0 - win;
            q[i * classes + i] += loss * loss;
            q[j * classes + j] += win * win;
            (q[i * classes + j], q[j * classes + i]) = (-win * loss, -win * loss);
        }
        p.fill(1.0 / classes as f32);
        for _ in 0..ROUNDS {
            call.interrupt.spend(8 * q.len())?;
            q.chunks(classes).zip(&mut *slopes).for_each(|(row, slope)| *slope = dot(row, p));
            let mut cost = dot(slopes, p);
            if slopes.iter().all(|slope| (slope - cost).abs() < TOLERANCE / classes as f32) {
                break;
            }
            for (i, row) in q.chunks(classes).enumerate() {
                let change = (cost - slopes[i]) / row[i];
                let total = 1.0 + change;
                p[i] += change;
                cost = (cost + change * (change * row[i] + 2.0 * slopes[i])) / total / total;
                for ((slope, chance), entry) in slopes.iter_mut().zip(&mut *p).zip(row) {
                    (*slope, *chance) = ((*slope + change * entry) / total, *chance / total);
                }
            }
        }
    }
    Ok(())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
