//! Any bytes are a calibration table or are refused, and a table that is read survives being saved.

#![no_main]

use pumice::calibration::{Format, Table};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok((table, _)) = Table::decode(file) else { return };
    let is_usable = table.0.ranges.values().all(|range| range.is_normal() && *range > 0.0)
        && (table.0.details.values().flat_map(|it| [&it.ends, &it.divisors, &it.means]).flatten())
            .all(|number| number.is_finite());
    for format in [Format::TensorRt, Format::FlatBuffers, Format::Json, Format::Cache] {
        let Ok(saved) = table.encode(format) else { continue };
        let again = Table::decode(&saved);
        if is_usable {
            assert!(again.unwrap().0.0.ranges.keys().eq(table.0.ranges.keys()), "{format:?}");
        }
    }
});
