//! Any bytes are an image file that becomes a tensor, or are refused.

#![no_main]

use pumice::{
    DType, Limits, TensorSpec,
    files::{ImageOptions, Picture},
};
use pumice_core::facts::Fact;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let limits = Limits { unpacked_size: 1 << 16, ..Limits::default() };
    let spec = TensorSpec::new("image".into(), &Fact::shaped(DType::F32, &[1, 3, 5, 4]));
    if let Some(Ok(picture)) = Picture::decode(file, &limits) {
        let tensor = picture.to_tensor(&spec, &ImageOptions::default()).unwrap();
        assert!(tensor.to_vec::<f32>().iter().all(|value| (0.0..1.001).contains(value)));
    }
});
