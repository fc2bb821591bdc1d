"""Writing files so that a failure leaves what was there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from plugin_server.errors import RequestError, writing

SLIDE_ENDINGS = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs"),
    *(".svslide", ".bif", ".czi", ".avs", ".dcm", ".zarr", ".qptiff"),
    # No reader here opens these. They should fail by name, not be passed over.
    *(".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc", ".nd2", ".lif"),
)
PICTURE_ENDINGS = (".png", ".jpg", ".jpeg")


def check_not_a_slide(path: Path) -> None:
    """Nothing here writes slides, so such a name is a slip that could destroy one."""
    if any(name.lower().endswith(SLIDE_ENDINGS) for name in (str(path), os.path.realpath(path))):
        raise RequestError(f"{path} is the name of a slide. Write the result under another name.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a file whose content takes the place of `path` only if the block succeeds."""
    check_not_a_slide(path)
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
