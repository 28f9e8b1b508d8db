//! Images as inputs, held against what Pillow makes of the same files.

use pumice::{DType, Tensor};

use crate::support::{Desk, echo, has};

fn pillow(desk: &Desk, name: &str) -> Vec<f32> {
    let arrays = desk.read_arrays("samples/pillow.npz");
    arrays.iter().find(|array| array.0 == name).unwrap().1.to_vec()
}

#[track_caller]
fn assert_near(found: &Tensor, expected: &[f32], tolerance: f32) {
    let found = found.to_vec::<f32>();
    assert_eq!(found.len(), expected.len());
    let worst = found.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(worst <= tolerance, "off by {worst}");
}

#[test]
fn each_kind_of_file_gives_the_upright_picture() {
    let desk = Desk::new();
    let colour = [
        ("picture.png", 0.0),
        ("alpha.png", 0.0),
        ("palette.png", 12.0),
        ("progressive.jpg", 4.0),
        ("cmyk.jpg", 4.0),
        ("sideways.jpg", 4.0),
        ("lossless.webp", 0.0),
        ("sideways.webp", 12.0),
        ("picture.bmp", 0.0),
        ("palette.bmp", 12.0),
        ("picture.ppm", 0.0),
    ];
    for (file, loss) in colour {
        let (found, _) = desk.received(DType::U8, &[0, 0, 0, 3], &format!("-i samples/{file}"));
        assert_eq!(**found.shape(), [1, 24, 40, 3], "{file}");
        assert_near(&found, &pillow(&desk, "picture"), loss);
    }
    for (file, loss) in
        [("picture.png", 1.0), ("grey_16.png", 0.0), ("grey_16.pgm", 1.0), ("grey.jpg", 2.0)]
    {
        let (found, _) = desk.received(DType::U8, &[1, 1, 24, 40], &format!("-i samples/{file}"));
        assert_near(&found, &pillow(&desk, "grey"), loss);
    }
}

#[test]
fn resizing_and_cropping_agree_with_pillow() {
    let desk = Desk::new();
    let (found, notes) = desk.received(DType::U8, &[31, 9, 3], "-i samples/noise.png");
    assert_near(&found, &pillow(&desk, "stretched"), 1.0);
    has(&notes, &["40x24 image resized to u8 31x9x3"]);
    let flags = "-i samples/noise.png --image-size 9x31 --image-layout nhwc";
    assert_eq!(desk.received(DType::U8, &[0, 0, 0], flags).0.shape(), found.shape());
    let flags = "-i samples/noise.png --image-size 6x6 --image-crop 0.5 --image-layout nhwc";
    let (found, _) = desk.received(DType::U8, &[0, 0, 0], flags);
    assert_near(&found, &pillow(&desk, "cropped"), 1.0);
}

#[test]
fn floats_are_scaled_and_ordered_as_asked() {
    let desk = Desk::new();
    let pixels = pillow(&desk, "picture");
    let check = |flags: &str, channels: [(usize, f32, f32); 3]| {
        let flags = format!("-i samples/picture.png {flags}");
        let planes = channels.into_iter().flat_map(|(channel, mean, std)| {
            pixels.iter().skip(channel).step_by(3).map(move |sample| (sample - mean) / std)
        });
        let (found, _) = desk.received(DType::F32, &[1, 3, 0, 0], &flags);
        assert_near(&found, &planes.collect::<Vec<_>>(), 1e-4);
    };
    let imagenet = [(0, 123.675, 58.395), (1, 116.28, 57.12), (2, 103.53, 57.375)];
    check("", [0, 1, 2].map(|channel| (channel, 0.0, 255.0)));
    check("--image-scale signed", [0, 1, 2].map(|channel| (channel, 127.5, 127.5)));
    check("--image-scale imagenet", imagenet);
    check("--image-scale imagenet --image-bgr", [2, 1, 0].map(|channel| imagenet[channel]));
    let caffe = "--image-bgr --image-scale byte --image-mean 104,117,123 --image-std 2";
    check(caffe, [(2, 104.0, 2.0), (1, 117.0, 2.0), (0, 123.0, 2.0)]);
}

#[test]
fn one_open_side_keeps_the_proportions() {
    let (found, _) = Desk::new().received(DType::F32, &[0, 3, 48, 0], "-i samples/picture.png");
    assert_eq!(**found.shape(), [1, 3, 48, 80]);
}

#[test]
fn what_no_image_can_be_is_refused() {
    let desk = Desk::new();
    let cases: [(_, &[usize], _, _); 5] = [
        (DType::F32, &[10], "", "not an image's shape"),
        (DType::F32, &[1, 7, 8, 8], "", "1, 3 or 4 channels"),
        (DType::F32, &[1, 3, 0, 0], "--image-size 900000x900000", "cannot be made"),
        (DType::F32, &[1, 3, 0, 0], "--image-std 0", "does not fit"),
        (DType::I8, &[1, 3, 0, 0], "", "does not fit i8"),
    ];
    for (dtype, sizes, flags, why) in cases {
        desk.write_model("model.onnx", echo(dtype, sizes));
        desk.refuses(&format!("run model.onnx -i samples/picture.png {flags}"), &[why]);
    }
}

#[test]
fn image_flags_without_an_image_get_a_warning() {
    let desk = Desk::new();
    let is_warned = |file: &str| {
        let line = format!("run demo/model.onnx -i demo/{file} --image-scale imagenet");
        desk.succeeds(&line).err.contains("warning: the --image flags have no effect")
    };
    assert_eq!(["test_data_set_0/input_0.pb", "star.png"].map(is_warned), [true, false]);
}

#[test]
fn a_model_that_takes_frames_sees_the_picture_in_any_format() {
    let desk = Desk::new();
    // Its colours change slowly, so that little is lost where neighbours share their chroma.
    let pixels = (0..16 * 24).flat_map(|at| [40 + at % 24, 200 - at / 24, 90].map(|it| it as u8));
    desk.write("slope.ppm", b"P6 24 16 255\n".iter().copied().chain(pixels).collect::<Vec<_>>());
    let seen = |flags: &str| {
        desk.received(DType::F32, &[1, 3, 16, 24], &format!("-i slope.ppm {flags}")).0
    };
    let expected = seen("").to_vec();
    for (format, _) in pumice::FRAME_FORMATS {
        assert_near(&seen(&format!("--option frame_format={format}")), &expected, 2.5 / 255.0);
    }
}
