//! Holds a tensor against the expected one.

use std::fmt;

use pumice_core::{
    composite::Value,
    tensor::{DType, Scalar, Shape, Tensor},
};

pub(super) const RELATIVE: f64 = 1e-3;
pub(super) const ABSOLUTE: f64 = 1e-7;

/// How far a float may be from the expected one. Integers and booleans must always be equal, NaN
/// equals only NaN, and an infinity only itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// Within `absolute + relative × |expected|`.
    EachElement {
        /// NumPy's `rtol`.
        relative: f64,
        /// NumPy's `atol`.
        absolute: f64,
    },
    /// Within this share of the expected tensor's largest finite magnitude. Whole networks are judged
    /// so, because their small outputs carry the rounding of large sums.
    OfLargest(f64),
}

impl Tolerance {
    /// The tolerance of ONNX's node tests.
    pub const NODE_TESTS: Self = Self::EachElement { relative: RELATIVE, absolute: ABSOLUTE };
}

/// How a tensor differs from the expected one. Shown so as to follow the tensor's name.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "`found` and `expected` say it all")]
pub enum Mismatch {
    /// The element types differ.
    Type { found: DType, expected: DType },
    /// The shapes differ.
    Shape { found: Shape, expected: Shape },
    /// Some values are out of tolerance.
    Values {
        /// How many.
        wrong: usize,
        /// Among how many.
        count: usize,
        /// The index of the one that is furthest out.
        worst: Vec<usize>,
        found: Scalar,
        expected: Scalar,
        /// The expected tensor's largest finite magnitude.
        largest: f64,
    },
}

/// Compares types, then shapes, then values. If they match, returns the largest difference as a
/// share of the expected tensor's largest magnitude.
#[allow(clippy::result_large_err, reason = "there is one for each tensor")]
pub fn compare(found: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Result<f64, Mismatch> {
    if found.dtype() != expected.dtype() {
        return Err(Mismatch::Type { found: found.dtype(), expected: expected.dtype() });
    }
    if found.shape() != expected.shape() {
        let (found, expected) = (found.shape().clone(), expected.shape().clone());
        return Err(Mismatch::Shape { found, expected });
    }
    let (shape, mut largest) = (expected.shape(), 0.0_f64);
    pumice_core::tensor::for_each_offset(expected.layout(), |position| {
        let magnitude = expected.at(position).to_f64().abs();
        largest = if magnitude.is_finite() { largest.max(magnitude) } else { largest };
    });

    let (mut wrong, mut furthest) = (0, 0.0_f64);
    let mut worst: Option<(f64, Vec<usize>, Scalar, Scalar)> = None;
    pumice_core::tensor::for_each_index(shape, |index| {
        let [found, expected] = [found, expected].map(|all| all.at(all.layout().position(index)));
        let distance = distance(found, expected);
        let allowed = match tolerance {
            Tolerance::EachElement { relative, absolute } => {
                absolute + relative * expected.to_f64().abs()
            }
            Tolerance::OfLargest(share) => share * largest,
        };
        if distance > allowed || distance.is_infinite() {
            wrong += 1;
            if worst.as_ref().is_none_or(|&(so_far, ..)| distance > so_far) {
                worst = Some((distance, index.to_vec(), found, expected));
            }
        }
        furthest = furthest.max(distance);
    });
    match worst {
        Some((_, worst, found, expected)) => {
            Err(Mismatch::Values { wrong, count: shape.count(), worst, found, expected, largest })
        }
        None if largest == 0.0 => Ok(furthest),
        None => Ok(furthest / largest),
    }
}

/// As [`compare`], of any two values. A difference is put in words that follow the value's name.
pub fn compare_values(
    found: &Value,
    expected: &Value,
    tolerance: Tolerance,
) -> Result<f64, String> {
    let each = |found: &[Value], expected: &[Value]| {
        found.iter().zip(expected).enumerate().try_fold(0.0, |largest, (at, (found, expected))| {
            let difference = compare_values(found, expected, tolerance);
            Ok(difference.map_err(|why| format!("at position {at} {why}"))?.max(largest))
        })
    };
    match (found, expected) {
        (Value::Absent, Value::Absent) => Ok(0.0),
        (Value::Tensor(found), Value::Tensor(expected)) => {
            compare(found, expected, tolerance).map_err(|why| why.to_string())
        }
        (Value::Strings(found), Value::Strings(expected)) if found.shape() != expected.shape() => {
            Err(format!("has shape {}, not {}", found.shape(), expected.shape()))
        }
        (Value::Strings(found), Value::Strings(expected)) => {
            let [found, expected] =
                [found, expected].map(|all| all.iter().map(String::from_utf8_lossy));
            let wrong = found.zip(expected).enumerate().find(|(_, (a, b))| a != b);
            wrong.map_or(Ok(0.0), |(at, (a, b))| Err(format!("has {a:?} at {at}, not {b:?}")))
        }
        (Value::Sequence(found), Value::Sequence(expected)) if found.len() != expected.len() => {
            Err(format!("has {} tensors, not {}", found.len(), expected.len()))
        }
        (Value::Sequence(found), Value::Sequence(expected)) => each(found, expected),
        (Value::Map(found), Value::Map(expected)) => each(&**found, &**expected),
        (Value::Absent, _) => Err("is absent".into()),
        (_, Value::Absent) => Err("is present, not absent".into()),
        _ => Err("is not the expected kind of value".into()),
    }
}

/// Infinite between values that no tolerance can reconcile.
fn distance(found: Scalar, expected: Scalar) -> f64 {
    match (found, expected) {
        _ if found == expected => 0.0,
        (Scalar::Float(a), Scalar::Float(b)) if a.is_nan() && b.is_nan() => 0.0,
        (Scalar::Float(a), Scalar::Float(b)) if !(a - b).is_nan() => (a - b).abs(),
        _ => f64::INFINITY,
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Type { found, expected } => write!(f, "is {found}, not {expected}"),
            Self::Shape { found, expected } => write!(f, "has shape {found}, not {expected}"),
            Self::Values { wrong, count, worst, found, expected, largest } => write!(
                f,
                "has {wrong} of {count} values wrong; at {worst:?} it is {found}, not {expected} \
                 (largest magnitude {largest:.3e})"
            ),
        }
    }
}

impl std::error::Error for Mismatch {}

#[cfg(test)]
mod tests {
    use pumice_core::tensor::Element;

    use super::*;

    fn matches<T: Element>(found: &[T], expected: &[T], tolerance: Tolerance) -> bool {
        let [found, expected] =
            [found, expected].map(|all| Tensor::new(&[all.len()], all).unwrap());
        compare(&found, &expected, tolerance).is_ok()
    }

    #[test]
    fn small_values_get_the_room_of_the_largest_only_when_asked() {
        let (found, expected) = ([100.0_f32, 0.05], [100.0_f32, 0.0]);
        assert!(!matches(&found, &expected, Tolerance::NODE_TESTS));
        assert!(matches(&found, &expected, Tolerance::OfLargest(1e-3)));
        assert!(!matches(&found, &expected, Tolerance::OfLargest(1e-4)));
    }

    #[test]
    fn nan_and_infinities_equal_only_themselves() {
        let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1.0];
        for tolerance in [Tolerance::NODE_TESTS, Tolerance::OfLargest(1e-3)] {
            for (a, b) in (0..4).flat_map(|a| (0..4).map(move |b| (a, b))) {
                assert_eq!(matches(&[values[a]], &[values[b]], tolerance), a == b, "{a} {b}");
            }
            assert!(!matches(&[f32::INFINITY, 2.0], &[f32::INFINITY, 1.0], tolerance));
        }
    }

    #[test]
    fn integers_must_be_equal_to_the_last_bit() {
        assert!(!matches(&[i64::MAX - 1], &[i64::MAX], Tolerance::OfLargest(0.5)));
    }

    #[test]
    fn types_and_shapes_come_before_values() {
        let expected = Tensor::new(&[1], &[1.0_f32]).unwrap();
        let why =
            |found| compare(&found, &expected, Tolerance::NODE_TESTS).unwrap_err().to_string();
        assert_eq!(why(Tensor::new(&[1], &[1.0_f64]).unwrap()), "is f64, not f32");
        assert_eq!(why(Tensor::scalar(DType::F32, 1.0)), "has shape scalar, not 1");
    }
}
