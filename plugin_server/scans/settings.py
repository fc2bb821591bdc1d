"""The settings of scans."""

import platformdirs
from pydantic import BaseModel, Field

from plugin_server.requests import UserPath


class ScanSettings(BaseModel):
    runs: UserPath = platformdirs.user_data_path("slidequery") / "runs"
    """Where a server keeps the run folders of its clients."""
    max_scans: int = Field(default=4, gt=0)
    """Scans that a server's clients may have running at once."""
    ray_wait_s: float = Field(default=600, gt=0, allow_inf_nan=False)
    """How long a scan waits while its Ray cluster has no worker for it."""
