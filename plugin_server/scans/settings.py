"""The settings of scans."""

from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, BaseModel, Field


class ScanSettings(BaseModel):
    runs: Annotated[Path, AfterValidator(Path.expanduser)] = (
        platformdirs.user_data_path("slidequery") / "runs"
    )
    """Where a server keeps the run folders of its clients."""
    max_scans: int = Field(default=4, gt=0)
    """Scans that a server's clients may have running at once."""
    ray_wait_s: float = Field(default=600, gt=0, allow_inf_nan=False)
    """How long a scan waits while its Ray cluster has no worker for it."""
