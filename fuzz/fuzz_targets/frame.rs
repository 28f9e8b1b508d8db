//! A frame's description is refused, or is read within its buffer and alike on both of the host's devices.

#![no_main]

use std::{
    fs::File,
    os::{fd::AsFd, unix::fs::FileExt},
    sync::LazyLock,
};

use libfuzzer_sys::arbitrary::{self, Unstructured};
use pumice::{Bindings, DType, DmaBuf, Model, Options, Plane, Result, Session, Tensor};
use pumice_core::onnx::{self, Graph, Node, write::write_model};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// Each with its option's value, and its code in a description.
const FORMATS: [(&[u8; 4], &str, i32); 6] = [
    (b"NV12", "nv12_bt601", 2),
    (b"YUYV", "yuyv_bt709", 3),
    (b"UYVY", "yuyv_bt601_full", 3),
    (b"RGB3", "rgb", 0),
    (b"XB24", "rgb", 0),
    (b"AR24", "bgr", 1),
];

static SESSIONS: LazyLock<[[Session; 2]; FORMATS.len()]> = LazyLock::new(|| {
    FORMATS.map(|(_, format, _)| ["cpu", "portable"].map(|device| open(device, format).unwrap()))
});

fn open(device: &str, format: &str) -> Result<Session> {
    let graph =
        Graph::new([Node::new("Relu", &["x"], &["y"])]).input("x", DType::F32, &[1, 3, 5, 19]);
    let model = Model::from_bytes(write_model(&onnx::Model::new(21, graph.output("y"))))?;
    let mut options = Options::new().threads(1);
    for (key, value) in [("device", device), ("frame_format", format), ("frame_letterbox", "9")] {
        options.set(key, value)?;
    }
    Session::new(model, &options)
}

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    let _ = check(&mut Unstructured::new(choices));
});

/// Mostly one up to `most`, and sometimes any.
fn number(choices: &mut Unstructured, most: u32) -> arbitrary::Result<u32> {
    if choices.int_in_range(0..=15)? == 15 {
        choices.arbitrary()
    } else {
        choices.int_in_range(0..=most)
    }
}

fn check(choices: &mut Unstructured) -> arbitrary::Result<()> {
    let format = choices.choose_index(FORMATS.len())?;
    let bytes: Vec<u8> =
        (0..choices.int_in_range(0..=2000_u32)?).map(|at| (at * 37) as u8).collect();
    let file = File::from(memfd_create("frame", MemfdFlags::ALLOW_SEALING).unwrap());
    file.write_all_at(&bytes, 0).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();

    let mut planes = Vec::new();
    for _ in 0..choices.int_in_range(0..=3)? {
        planes.push(Plane {
            fd: file.as_fd(),
            offset: number(choices, 255)?,
            pitch: number(choices, 100)?,
        });
    }
    let usual = u32::from_le_bytes(*FORMATS[format].0);
    let (fourcc, modifier) =
        if choices.int_in_range(0..=7)? == 7 { choices.arbitrary()? } else { (usual, 0) };
    let (width, height) = (number(choices, 24)?, number(choices, 24)?);
    let dma_buf = DmaBuf { fourcc, modifier, width, height, planes: &planes };
    let mut numbers = [0; 10];
    for (each, most) in numbers.iter_mut().zip([8, 8, 24, 24, 255, 100, 4, 255, 100]) {
        *each = number(choices, most)?.cast_signed();
    }
    // Any other format than the session's is refused before the rest is looked at.
    numbers[9] =
        if choices.int_in_range(0..=7)? == 7 { choices.arbitrary()? } else { FORMATS[format].2 };
    let crop = choices.arbitrary::<bool>()?.then(|| *numbers.first_chunk().unwrap());

    let [tuned, plain] = SESSIONS[format].each_ref().map(|session| {
        // On the heap, the sanitizer sees the buffer's exact ends.
        let on_heap = |numbers: &[i32]| -> Result<Vec<f32>> {
            let inputs = [
                ("x", Tensor::new(&[bytes.len()], &bytes)?),
                ("x.crop", Tensor::new(&[numbers.len()], numbers)?),
            ];
            Ok(session.run(inputs)?["y"].to_vec())
        };
        let imported = session.import_frame(&dma_buf).and_then(|mut frame| {
            frame.begin(crop)?;
            let (inputs, mut context) = (&frame.inputs()?, session.context());
            context.run_bound(Bindings { inputs, outputs: &[] }, Default::default()).unwrap();
            let seen = context.outputs()?["y"].to_vec::<f32>();
            assert_eq!(on_heap(frame.description()).as_ref(), Ok(&seen));
            Ok(seen)
        });
        let _ =
            session.map_to_frame(crop.unwrap_or_default(), &mut [[-1.0, 3.0], [f32::NAN, 1e30]]);
        [imported.ok(), on_heap(&numbers).ok()]
    });
    for (tuned, plain) in tuned.into_iter().zip(plain) {
        assert_eq!(tuned.is_some(), plain.is_some());
        let mut pairs = tuned.into_iter().flatten().zip(plain.into_iter().flatten());
        assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-4));
    }
    Ok(())
}
