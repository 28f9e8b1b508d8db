"""Write this folder's files again: `python -m tests.samples.make`."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

FOLDER = Path(__file__).parent


def arrays() -> None:
    """Write the numbers from 0 to 23, as 2x3x4, in each way that NumPy stores them."""
    counting = np.arange(24).reshape(2, 3, 4)
    single = counting.astype(np.float32)
    np.save(FOLDER / "plain.npy", single)
    np.save(FOLDER / "fortran.npy", np.asfortranarray(single))
    np.save(FOLDER / "big_endian_fortran_f64.npy", np.asfortranarray(counting.astype(">f8")))
    np.savez_compressed(FOLDER / "compressed.npz", x=single)
    np.savez(FOLDER / "unnamed.npz", single)
    with (FOLDER / "version_2.npy").open("wb") as file:
        np.lib.format.write_array(file, single, version=(2, 0))
    np.save(FOLDER / "scalar.npy", np.int64(7))
    np.save(FOLDER / "text.npy", np.array(["cat"]))


def images() -> None:
    """Write one 24x40 picture in several formats, and what Pillow makes of it."""
    rows, columns = np.mgrid[:24, :40]
    pixels = np.stack([rows * 10, columns * 6, 200 - rows * 3 - columns * 2], -1).astype(np.uint8)
    picture = Image.fromarray(pixels)
    picture.save(FOLDER / "picture.png")
    picture.convert("RGBA").save(FOLDER / "alpha.png")
    picture.quantize().save(FOLDER / "palette.png")
    picture.quantize().save(FOLDER / "palette.bmp")
    picture.save(FOLDER / "picture.bmp")
    picture.save(FOLDER / "picture.ppm")
    picture.save(FOLDER / "lossless.webp", lossless=True)
    picture.save(FOLDER / "progressive.jpg", quality=98, subsampling=0, progressive=True)
    picture.convert("CMYK").save(FOLDER / "cmyk.jpg", quality=98)
    picture.convert("L").save(FOLDER / "grey.jpg", quality=98)
    deep = Image.fromarray(np.asarray(picture.convert("L"), np.uint16) * 257)
    deep.save(FOLDER / "grey_16.png")
    # Its two bytes differ, so that their order shows.
    Image.fromarray(np.asarray(deep) & 0xFF00).save(FOLDER / "grey_16.pgm")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = picture.transpose(Image.Transpose.ROTATE_90)
    sideways.save(FOLDER / "sideways.jpg", quality=98, subsampling=0, exif=exif)
    sideways.save(FOLDER / "sideways.webp", quality=98, exif=exif)

    # Only noise tells one filter from another.
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8))
    noise.save(FOLDER / "noise.png")
    bilinear = Image.Resampling.BILINEAR
    np.savez_compressed(
        FOLDER / "pillow.npz",
        picture=pixels,
        grey=np.asarray(picture.convert("L")),
        stretched=np.asarray(noise.resize((9, 31), bilinear)),
        cropped=np.asarray(noise.resize((20, 12), bilinear).crop((7, 3, 13, 9))),
    )


if __name__ == "__main__":
    arrays()
    images()
