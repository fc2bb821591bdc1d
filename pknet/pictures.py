"""Images as the networks take them."""

import numpy as np
from PIL import Image

from pknet.errors import DataError


def as_rgb(image: Image.Image) -> Image.Image:
    """Return 8-bit RGB. What is transparent, as unscanned areas of slides are, becomes white."""
    if not isinstance(image, Image.Image):
        raise TypeError(f"Expected a Pillow image, not {type(image).__name__}.")
    if not min(image.size):
        raise DataError("The image has no pixels.")
    if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
