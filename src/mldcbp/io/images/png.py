"""PNG, JPEG and BMP."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin
from PIL.ImageFile import ImageFile as Picture

from mldcbp.io.images.stored import StoredImage, calibrate, pixel_side
from mldcbp.io.refusals import BadFileError, check_declared_size

#: By a file's first two bytes. `PIL.Image.open` would turn away a large scan as a bomb.
DECODERS: dict[bytes, type[Picture]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
_PNG_BIT_DEPTH = 24


def read_picture(path: Path, header: bytes, *, as_labels: bool) -> StoredImage:
    with DECODERS[header[:2]](path) as picture:
        if as_labels and picture.format == "JPEG":
            raise BadFileError(f"{path} is a JPEG, which alters labels. Save them as TIFF or PNG.")
        if getattr(picture, "n_frames", 1) > 1:
            raise BadFileError(f"{path} is an animation. Save its frames as a TIFF stack.")
        deep = picture.format == "PNG" and header[_PNG_BIT_DEPTH] == 16
        shape = (picture.height, picture.width, len(picture.getbands()))
        check_declared_size(path, shape, np.dtype("u2" if deep else "u1"), in_memory=True)
        if deep and len(picture.getbands()) > 1:  # Pillow would keep only 8 of the bits
            pixels = imagecodecs.png_decode(path.read_bytes())
        elif picture.mode == "P" and not as_labels:
            pixels = _palette_colours(picture)
        else:
            pixels = np.array(picture.convert("RGB") if picture.mode == "CMYK" else picture)
        dpi = picture.info.get("dpi", (0, 0))
    if pixels.shape[2:] == (2,):  # grey and alpha
        pixels = pixels[..., 0]
    calibration = calibrate([0, *(pixel_side(float(count), "inch") for count in dpi[::-1])])
    return StoredImage([pixels], "YXS"[: pixels.ndim], calibration, has_alpha=True)


def _palette_colours(picture: Picture) -> np.ndarray:
    """Programs reorder a picture's palette to save space, so its indices are no intensities."""
    colours = np.array(picture.convert("RGBA"))[..., :3]
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours
