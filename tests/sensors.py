"""What real sensors and their software do to a picture."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import convolve, zoom


def as_bytes(picture):
    return np.rint(picture).clip(0, 255).astype(np.uint8)


def as_jpeg(picture, quality):
    """The picture after it has been saved as a JPEG file and read again."""
    file = io.BytesIO()
    Image.fromarray(as_bytes(picture)).save(file, "jpeg", quality=quality)
    return np.array(Image.open(file))


def demosaiced(colours):
    """(rows, cols, 3), sampled through a Bayer filter and interpolated bilinearly."""
    rows, cols = np.indices(colours.shape[:2])
    sampled, tent = rows % 2 + cols % 2, np.outer([1.0, 2, 1], [1, 2, 1])
    channels = []
    for channel in range(3):
        seen = (sampled == channel).astype(float)
        filled = convolve(seen * colours[:, :, channel], tent) / convolve(seen, tent)
        channels.append(np.where(seen, colours[:, :, channel], filled))
    return np.dstack(channels)


def enlarged(picture, factor):
    """Resampled by cubic splines to `factor` times its rows and columns."""
    return zoom(picture, (factor, factor, 1)[: picture.ndim], mode="reflect")
