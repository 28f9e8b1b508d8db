//! Any bytes are a `.npy` or an `.npz` file or are refused, and what is read survives being saved.

#![no_main]

use pumice::{Limits, Value, files};
use pumice_core::tensor::Bytes;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let limits = Limits { unpacked_size: 1 << 20, ..Limits::default() };
    let archived = files::decode_npz(file, &limits).unwrap_or_default();
    let lone = files::decode_npy(&Bytes::new(file.to_vec()));
    for array in archived.into_iter().map(|(_, array)| array).chain(lone) {
        let saved = files::encode_npz([("x", &array)]).unwrap();
        match (&files::decode_npz(&saved, &limits).unwrap()[0].1, &array) {
            (Value::Tensor(again), Value::Tensor(array)) => {
                assert_eq!((again.layout(), &**again.bytes()), (array.layout(), &**array.bytes()));
            }
            (Value::Strings(again), Value::Strings(array)) => {
                assert!(again.shape() == array.shape() && again.iter().eq(array.iter()));
            }
            _ => panic!("an array came back as another kind"),
        }
    }
});
