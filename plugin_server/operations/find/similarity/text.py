"""The grounder that asks an image-text encoder, for words that nothing else can measure."""

import numpy as np

from plugin_server.api.find import FindRequest
from plugin_server.core.notes import Code, Note
from plugin_server.core.settings import Settings
from plugin_server.core.text import encodable
from plugin_server.errors import RequestError
from plugin_server.models.encoders.catalogue import choose_encoder
from plugin_server.models.encoders.tasks import EncodeTexts
from plugin_server.operations.find.hits import Found
from plugin_server.operations.find.similarity.prompts import prompts_for, text_scores
from plugin_server.operations.find.similarity.scored_blocks import GOOD_SCORE, hits_of_blocks
from plugin_server.study.study import Study


class TextGrounder:
    """Finds the patches that an encoder likens to the text more than to any contrast."""

    revision = 1

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        encoder = choose_encoder(settings.text_encoder, settings, trusted)
        if encoder is None or encoder.preset.reads_text is False:
            raise RequestError(
                "Searching by free text needs an image-text encoder. "
                "Set text_encoder to one, such as plip or medsiglip."
            )
        self._encoder, self._text = encoder, " ".join(encodable(request.expression).split())
        if not self._text:
            raise RequestError("The expression is empty. Say what to find.")

    @property
    def model(self) -> str:
        return self._encoder.identity

    def search(self, study: Study) -> Found:
        encoder, (rows, columns) = self._encoder, study.layers.span
        study.require_he()
        task = EncodeTexts(encoder, prompts_for(self._text))
        prompts, scale = study.pool.run(task, study.job, study.job.emit)
        layer = study.encoder_layer(encoder, prompts.shape[1])
        study.prepare(layer)
        scores = np.zeros((len(rows), layer.across, len(columns), layer.across), np.float32)
        for tile, vectors in study.index_use.stream(layer, study.layers.tiles):
            own = text_scores(vectors, prompts, scale) * vectors.any(axis=2)
            scores[tile.row - rows[0], :, tile.column - columns[0]] = own
        scores = scores.reshape(len(rows) * layer.across, -1)
        caveats = [
            f"Unvalidated: {encoder.name} likened these patches to the words. Nothing was "
            "measured, and it may find something for any text. Check each region."
        ]
        if encoder.preset.knows_pathology is False:
            caveats += [f"{encoder.name} was not trained on pathology, so expect it to be wrong."]
        notes = [Note(text, Code.MODEL, {"model": encoder.name}) for text in caveats]
        hits = hits_of_blocks(study, scores, scores > GOOD_SCORE, f"Unvalidated: {self._text}")
        return Found(hits, [f'patches that {encoder.name} likens to "{self._text}"'], notes=notes)
