"""An image encoder's layer, as a study uses it."""

from typing import TYPE_CHECKING

from plugin_server.index.encoder import EncoderLayer
from plugin_server.models.encoders.catalogue import Encoder
from plugin_server.models.encoders.tasks import LoadEncoder

if TYPE_CHECKING:
    from plugin_server.study.study import Study


def encoder_layer(study: "Study", encoder: Encoder, dimensions: int | None = None) -> EncoderLayer:
    """The layer of `encoder` on the study's slide.

    If the study's area lacks some of it, the encoder is loaded now, so that the user is told of a
    download. `dimensions` is the length of its vectors, if the caller knows it.
    """

    def load() -> int:
        return study.pool.run(LoadEncoder(encoder), study.job, study.job.emit)

    study.require_he()
    dimensions = dimensions or encoder.preset.dimensions or load()
    layer = EncoderLayer(study.layers.folder, study.layers.grid, encoder, dimensions)
    if not layer.array.done().issuperset(study.layers.tiles):
        load()
    return layer
