"""The settings of the `pknet` grounder."""

from pydantic import BaseModel, Field

from pknet.config import Config
from plugin_server.requests import UserPath


class PKNetSettings(BaseModel):
    weights: UserPath | None = None
    """Your own PKNet weights. With these, `pknet` is the default grounder."""
    pknet_mpp: float | None = Field(default=None, ge=0.1, le=4)
    """The µm per pixel of the training images, where the weights' own figure is only a guess."""
    pknet_threshold: float | None = Field(default=None, ge=0, le=1)
    """The least score of a hit, in place of the weights' own."""

    def tile_mpp(self, config: Config) -> float:
        """The pixel size at which to cut tiles. Compact weights know theirs."""
        return config.mpp if config.small_backbone else self.pknet_mpp or config.mpp
