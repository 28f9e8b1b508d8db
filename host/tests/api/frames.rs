//! Frames in buffers that others own. A sealed memfd stands for a dma-buf; `.ci/guest` has real ones.

use std::{
    fs::File,
    os::{fd::AsFd, unix::fs::FileExt},
};

use pumice::{
    Bindings, DType, DmaBuf, ErrorKind, ImportedFrame, Model, Plane, Result, Session, Tensor,
};
use pumice_core::onnx::{self, Graph, Node, write::write_model};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::{devices, fixture, on_stand_in, options_for};

const WIDTH: usize = 38;
const HEIGHT: usize = 22;
const PITCH: usize = 160;
const OFFSETS: [usize; 2] = [70, 4001];
const BYTES: usize = 8192;

/// A model that gives back the image of 24 by 16 that it gets.
fn camera(device: &str, format: &str) -> Session {
    let graph = Graph::new([Node::new("Relu", &["image"], &["seen"])]);
    let graph = graph.input("image", DType::F32, &[1, 3, 16, 24]).output("seen");
    let model = Model::from_bytes(write_model(&onnx::Model::new(17, graph))).unwrap();
    let mut options = options_for(device);
    options.set("frame_format", format).unwrap();
    options.set("frame_letterbox", "114").unwrap();
    Session::new(model, &options).unwrap()
}

fn buffer(seals: SealFlags) -> File {
    let file = File::from(memfd_create("frame", MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(BYTES as u64).unwrap();
    fcntl_add_seals(&file, seals).unwrap();
    file
}

fn fill(file: &File, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; BYTES];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    file.write_all_at(&bytes, 0).unwrap();
    bytes
}

fn planes(file: &File) -> [Plane<'_>; 2] {
    OFFSETS.map(|offset| Plane { fd: file.as_fd(), offset: offset as u32, pitch: PITCH as u32 })
}

fn description<'a>(fourcc: &[u8; 4], planes: &'a [Plane]) -> DmaBuf<'a> {
    let planes = &planes[..if fourcc == b"NV12" { 2 } else { 1 }];
    let fourcc = u32::from_le_bytes(*fourcc);
    DmaBuf { fourcc, modifier: 0, width: WIDTH as u32, height: HEIGHT as u32, planes }
}

/// The picture as a dense tensor, which takes the bytes in `order` from each pixel of `step` bytes.
fn copied(bytes: &[u8], step: usize, order: &[usize]) -> Tensor {
    let is_nv12 = step == 1;
    let rows = [HEIGHT, if is_nv12 { HEIGHT / 2 } else { 0 }];
    let starts = (0..2).flat_map(|at| (0..rows[at]).map(move |row| OFFSETS[at] + row * PITCH));
    let pixels = starts.flat_map(|start| (0..WIDTH).map(move |column| start + column * step));
    let dense: Vec<_> = pixels.flat_map(|at| order.iter().map(move |it| bytes[at + it])).collect();
    let shape = [rows[0] + rows[1], WIDTH, order.len()];
    Tensor::new(&shape[..if is_nv12 { 2 } else { 3 }], &dense).unwrap()
}

fn look(session: &Session, frame: &mut ImportedFrame, crop: Option<[i32; 4]>) -> Result<Vec<f32>> {
    frame.begin(crop)?;
    let mut context = session.context();
    context.run_bound(Bindings { inputs: &frame.inputs()?, outputs: &[] }, Default::default())?;
    frame.end()?;
    Ok(context.outputs()?["seen"].to_vec())
}

#[test]
fn each_format_gives_what_its_copy_does() {
    let formats: [(_, _, _, &[usize]); 7] = [
        (b"NV12", "nv12_bt709", 1, &[0]),
        (b"YUYV", "yuyv_bt601", 2, &[0, 1]),
        (b"UYVY", "yuyv_bt709_full", 2, &[1, 0]),
        (b"RGB3", "rgb", 3, &[0, 1, 2]),
        (b"RG24", "bgr", 3, &[0, 1, 2]),
        (b"XB24", "rgb", 4, &[0, 1, 2]),
        (b"XR24", "bgr", 4, &[0, 1, 2]),
    ];
    let file = buffer(SealFlags::SHRINK);
    for (device, (fourcc, format, step, order)) in
        devices().flat_map(|device| formats.map(|format| (device.clone(), format)))
    {
        let session = camera(&device, format);
        let mut frame = session.import_frame(&description(fourcc, &planes(&file))).unwrap();
        // The buffer is filled anew after its import.
        for (seed, crop) in (0..).zip([None, Some([5, 3, 9, 18]), Some([37, 21, 1, 1])]) {
            let picture = copied(&fill(&file, seed), step, order);
            let numbers = crop.map(|crop| Tensor::new(&[4], &crop).unwrap());
            let inputs = [("image", &picture)].into_iter();
            let inputs = inputs.chain(numbers.iter().map(|crop| ("image.crop", crop)));
            let expected: Vec<f32> = session.run(inputs).unwrap()["seen"].to_vec();
            assert_eq!(look(&session, &mut frame, crop), Ok(expected), "{format} on {device}");
        }
    }
}

#[test]
fn a_crop_that_is_left_out_is_the_whole_frame() {
    let picture = copied(&fill(&buffer(SealFlags::empty()), 0), 3, &[0, 1, 2]);
    let whole = Tensor::new(&[4], &[0, 0, WIDTH as i32, HEIGHT as i32]).unwrap();
    for device in devices() {
        let session = camera(&device, "rgb");
        let inputs = [("image", &picture), ("image.crop", &whole)];
        let [without, with] = [1, 2].map(|count| {
            session.run(inputs[..count].iter().copied()).unwrap()["seen"].to_vec::<f32>()
        });
        assert_eq!(without, with, "{device}");
    }
}

#[test]
fn a_description_that_cannot_be_read_is_refused_with_its_cause() {
    use ErrorKind::{BadInput, Unsupported};
    let session = camera("cpu", "nv12_bt601");
    let [file, other, unsealed] =
        [SealFlags::SHRINK, SealFlags::SHRINK, SealFlags::GROW].map(buffer);
    let (sound @ [luma, chroma], loose) = (planes(&file), planes(&unsealed));
    let nv12 = description(b"NV12", &sound);
    let faults = [
        (DmaBuf { modifier: 0x0200_0000_0040_1b03, ..nv12 }, Unsupported, "AMD's GFX10_RBPLUS"),
        (description(b"MJPG", &sound), Unsupported, "MJPG"),
        (description(b"YUYV", &sound), BadInput, "frame_format=yuyv"),
        (DmaBuf { planes: &[luma], ..nv12 }, BadInput, "2 planes"),
        (DmaBuf { planes: &[], ..nv12 }, BadInput, "no plane"),
        (DmaBuf { planes: &[luma, planes(&other)[1]], ..nv12 }, Unsupported, "separate buffers"),
        (DmaBuf { planes: &[Plane { pitch: 37, ..luma }, chroma], ..nv12 }, BadInput, "pitch"),
        (DmaBuf { planes: &[luma, Plane { offset: !0, ..chroma }], ..nv12 }, BadInput, "plane 1"),
        (DmaBuf { height: 60, ..nv12 }, BadInput, "plane 0 ends"),
        (DmaBuf { width: 0, ..nv12 }, BadInput, "0x22"),
        (description(b"NV12", &loose), BadInput, "F_SEAL_SHRINK"),
    ];
    for (fault, kind, words) in faults {
        let error = session.import_frame(&fault).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{words}: {error}");
    }
    let mut frame = session.import_frame(&nv12).unwrap();
    assert_eq!(frame.inputs().unwrap_err().kind(), BadInput);
    assert_eq!(frame.begin(Some([30, 0, 9, 1])).unwrap_err().kind(), BadInput);
}

#[test]
fn a_frame_of_another_format_is_refused_with_the_models_own() {
    let rgb = Tensor::new(&[4, 4, 3], &[0_u8; 48]).unwrap();
    let error = camera("cpu", "yuyv_bt601").run([("image", &rgb)]).map(drop).unwrap_err();
    assert!(error.to_string().contains("wrong shape for a frame in YUYV"), "{error}");
}

#[test]
fn an_imported_frame_serves_only_models_of_its_format() {
    let file = buffer(SealFlags::SHRINK);
    for device in devices() {
        let mut frame = camera(&device, "nv12_bt601")
            .import_frame(&description(b"NV12", &planes(&file)))
            .unwrap();
        frame.begin(None).unwrap();
        let run = |format| {
            let bindings = Bindings { inputs: &frame.inputs()?, outputs: &[] };
            camera(&device, format).context().run_bound(bindings, Default::default())
        };
        run("nv12_bt709").unwrap();
        let error = run("rgb").unwrap_err().to_string();
        assert!(error.contains("the frame is in NV12, and the model takes RGB"), "{error}");
    }
}

#[test]
fn planes_that_a_caller_describes_cannot_reach_outside_the_bytes() {
    let bytes = Tensor::new(&[24], &[0_u8; 24]).unwrap();
    for device in devices() {
        let session = camera(&device, "nv12_bt601");
        // In a GPU's own memory, only its kernel can check them.
        let run = |numbers: [i32; 10]| {
            let mut crop = session.runtime().allocate(size_of_val(&numbers))?;
            crop.write(bytemuck::bytes_of(&numbers))?;
            let inputs = &[bytes.borrow()?.into(), crop.tensor(DType::I32, &[10])?];
            session.context().run_bound(Bindings { inputs, outputs: &[] }, Default::default())
        };
        let sound = [0, 0, 4, 4, 0, 4, 1, 16, 4, 2];
        run(sound).unwrap();
        for (at, wrong) in [(3, 5), (4, 9), (4, -1), (5, i32::MAX), (6, 2), (7, 17), (8, -4)] {
            let mut numbers = sound;
            numbers[at] = wrong;
            let kind = run(numbers).map_err(|error| error.kind());
            assert_eq!(kind, Err(ErrorKind::BadInput), "{numbers:?} on {device}");
        }
    }
}

#[test]
fn a_box_goes_back_through_the_letterbox_to_what_was_seen() {
    let (mut pixels, crop) = (vec![0_u8; 100 * 120 * 3], [20, 10, 40, 80]);
    for row in 30..70 {
        pixels[(row * 120 + 30) * 3..(row * 120 + 50) * 3].fill(255);
    }
    let picture = Tensor::new(&[100, 120, 3], &pixels).unwrap();
    let (session, numbers) = (camera("cpu", "rgb"), Tensor::new(&[4], &crop).unwrap());
    let seen = session.run([("image", &picture), ("image.crop", &numbers)]).unwrap();
    let red = &seen["seen"].to_vec::<f32>()[..16 * 24];
    let [first, last] = [red.iter().position(|&it| it > 0.9), red.iter().rposition(|&it| it > 0.9)];
    let corner = |at: usize, past: usize| [(at % 24 + past) as f32, (at / 24 + past) as f32];
    let mut points = [corner(first.unwrap(), 0), corner(last.unwrap(), 1), [0.0, 16.0]];
    session.map_to_frame(crop, &mut points).unwrap();
    assert_eq!(points, [[30.0, 30.0], [50.0, 70.0], [20.0, 90.0]]);
}

#[test]
#[ignore = "needs the stand-in"]
fn hip_reads_a_buffer_in_place_and_copies_one_that_it_cannot_import() {
    on_stand_in(|| {
        let (session, file) = (camera("rocm", "yuyv_bt601"), buffer(SealFlags::SHRINK));
        fill(&file, 0);
        let import = || session.import_frame(&description(b"YUYV", &planes(&file))).unwrap();
        let mut in_place = import();
        fixture::inject("hipImportExternalMemory:1:2");
        let mut copied = import();
        assert!(!in_place.is_copied() && copied.is_copied());
        assert_eq!(look(&session, &mut in_place, None), look(&session, &mut copied, None));
    });
}
