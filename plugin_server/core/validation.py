"""Small pieces that requests and settings are both checked with."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationError

UserPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111


def explain_invalid(error: ValidationError) -> str:
    """The first complaint of pydantic, as one line that names the field."""
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"]))
    return f"{name}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")
