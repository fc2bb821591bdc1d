"""The grounder that finds what looks like some examples."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from pathrag.tissue import CURRENT_FEATURES, GLASS_LABEL, FeatureSet, feature_set
from pathrag.tissue.teaching.cells import Floats
from pathrag.tissue.teaching.likeness import (
    BLOCK_CELLS,
    block_sums,
    likeness,
    look_width,
    looks_of,
    most_alike,
    typical_looks,
)
from plugin_server.annotations.drawings import SOME_PLANE
from plugin_server.annotations.examples import (
    Drawn,
    Example,
    left_out_note,
    no_area_error,
    read_examples,
    require_on_slide,
)
from plugin_server.api.find import FindRequest
from plugin_server.core.area import Area, union_of
from plugin_server.core.geometry import Plane
from plugin_server.core.notes import Code, Note
from plugin_server.core.settings import Settings
from plugin_server.errors import LimitError, RequestError
from plugin_server.index.layer import CELLS, digest_of
from plugin_server.operations.find.hits import Found, Hit
from plugin_server.operations.find.similarity.scored_blocks import GOOD_SCORE, hits_of_blocks
from plugin_server.study.study import Study

MOST_EXAMPLES = 200
_ACROSS = CELLS // BLOCK_CELLS
_ROWS_AT_ONCE = 8
_FEWEST_REGIONS = 10
_PORTABLE_START = '{"slidequery_looks":'
_DAMAGED = "The stored examples are damaged. Give their GeoJSON again."


class ExampleLooks(BaseModel):
    """How some examples look, in a form that any slide can be searched with."""

    slidequery_looks: int = Field(default=1, ge=1, le=1)
    """The version of this format."""
    features: str
    """The version of the features. Slides are searched with the same one."""
    slide: str
    """The fingerprint of the slide that they were drawn on."""
    outline_wkt: str
    """Where the wanted ones lie on that slide, in QuPath's pixels."""
    name: str
    count: int
    wanted: list[list[FiniteFloat]] = Field(min_length=1, max_length=4 * MOST_EXAMPLES)
    unwanted: list[list[FiniteFloat]] = Field(max_length=4 * MOST_EXAMPLES)
    notes: list[str]


def portable_examples(study: Study, like_geojson: str) -> str:
    """Examples that were drawn on the study's slide, as a `like_geojson` for any slide."""
    return _looks(study, like_geojson).model_dump_json()


class ExampleGrounder:
    """Ranks tissue by the distance of its built-in features from those of the examples."""

    revision = 2

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        if not request.like_geojson:
            raise RequestError(
                "There are no examples to look for.", remedy="Give them with {like}."
            )
        self._examples, self._expression = request.like_geojson, request.expression.strip()
        given = _read(self._examples, SOME_PLANE)
        stored = isinstance(given, ExampleLooks) and feature_set(given.features)
        self._features = stored or CURRENT_FEATURES

    @property
    def model(self) -> str:
        return f"tissue-features-{self._features.version}"

    def search(self, study: Study) -> Found:
        examples = _looks(study, self._examples)
        wanted, unwanted = (
            np.array(looks, np.float32).reshape(-1, look_width(self._features))
            for looks in (examples.wanted, examples.unwanted)
        )
        study.prepare(study.tissue_layer, study.index_use.index.tissue(self._features))
        bands = _bands_of_looks(study, self._features)
        scores = np.concatenate(
            [likeness(band, wanted, unwanted, self._features) for band in bands]
        )
        scores *= _on_tissue(study)
        name = f"Like {self._expression or examples.name or 'the example'}"
        # Another slide may have none of the examples' kind, and its nearest would then be wrong.
        is_their_slide = examples.slide == study.slide.fingerprint
        fewest = _FEWEST_REGIONS if is_their_slide else 0
        hits = hits_of_blocks(study, scores, most_alike(scores), name, fewest)
        if is_their_slide:
            hits = _without_the_examples(hits, examples)
        notes = [Note(text, Code.EXAMPLES_LEFT_OUT) for text in examples.notes]
        if any(hit.score < GOOD_SCORE for hit in hits):
            text = f"Little is close to it, so weak matches, under {GOOD_SCORE}, are listed too."
            notes.append(Note(text, Code.WEAK_MATCHES, {"under": GOOD_SCORE}))
        plural = "the example" if examples.count == 1 else f"one of {examples.count} examples"
        return Found(
            hits,
            understood=[f"tissue that looks like {plural}"],
            unused=[self._expression] if self._expression else [],
            notes=notes,
            identity=digest_of([examples.wanted, examples.unwanted]),
        )


def _read(like_geojson: str, plane: Plane) -> Drawn | ExampleLooks:
    if like_geojson.startswith(_PORTABLE_START):
        try:
            looks = ExampleLooks.model_validate_json(like_geojson)
        except ValidationError:
            raise RequestError(_DAMAGED) from None
        features = feature_set(looks.features)
        if features is None:
            raise RequestError(
                "The stored examples are of another release's features. Give their GeoJSON again."
            )
        if any(len(look) != look_width(features) for look in (*looks.wanted, *looks.unwanted)):
            raise RequestError(_DAMAGED)
        return looks
    drawn = read_examples(like_geojson, plane, classified=False)
    if all(each.rejected for each in drawn.examples):
        if drawn.without_area:
            raise no_area_error("The example")
        raise RequestError(
            f"There are no examples{' other than rejected ones' * bool(drawn.examples)}. "
            "Draw an area around what you are looking for."
        )
    if len(drawn.examples) > MOST_EXAMPLES:
        raise LimitError(
            f"There are over {MOST_EXAMPLES} examples. Use `slidequery teach` instead."
        )
    return drawn


def _looks(study: Study, like_geojson: str) -> ExampleLooks:
    drawn = _read(like_geojson, study.slide.plane)
    if isinstance(drawn, ExampleLooks):
        return drawn
    require_on_slide(drawn.examples, study.slide.box, study.slide.name)
    study.require_he()
    wanted: list[list[float]] = []
    unwanted: list[list[float]] = []
    used, left_out = [], drawn.left_out.copy()
    for example in drawn.examples:
        looks = _looks_of_example(study, example)
        (unwanted if example.rejected else wanted).extend(looks.astype(float).round(3).tolist())
        if not len(looks):
            left_out["areas on glass or ink"] += 1
        elif not example.rejected:
            used.append(example)
    if not used:
        raise RequestError("The example lies on glass or ink. Draw it on tissue.")
    names = {each.name for each in used}
    return ExampleLooks(
        features=CURRENT_FEATURES.version,
        slide=study.slide.fingerprint,
        outline_wkt=shapely.to_wkt(union_of([each.outline_px.simplify(8) for each in used]), 0),
        name=names.pop() if len(names) == 1 else "the examples",
        count=len(used),
        wanted=wanted,
        unwanted=unwanted,
        notes=[note.text for note in left_out_note(left_out)],
    )


def _looks_of_example(study: Study, example: Example) -> Floats:
    """From the example's own cells alone, whatever lies around it."""
    own = study.within(Area.of(study.slide.box, None, example.outline_px))
    tissue = own.map_by(own.default_tissue_model)
    window, shares = tissue.cover(own.area)
    inside = np.zeros(tissue.labels.shape, bool)
    inside[window] = (shares > 0) & (shares >= shares.max() / 2)
    inside &= tissue.labels != GLASS_LABEL
    features = own.layers.stitched(
        own.tissue_layer, None, np.zeros(CURRENT_FEATURES.width, np.uint8)
    )
    sums = block_sums(features * inside[..., None])
    cells = sums[..., -1]
    if not cells.any():
        return np.zeros((0, look_width(CURRENT_FEATURES)), np.float32)
    return typical_looks(looks_of(sums)[cells >= cells.max() / 2])


def _bands_of_looks(study: Study, features: FeatureSet) -> Iterator[Floats]:
    """The looks of the blocks of the study's tiles, some rows at a time."""
    (span, columns), layers = study.layers.span, study.layers
    layer, width = study.index_use.index.tissue(features), look_width(features) + 1
    shape = (_ACROSS, len(columns), _ACROSS, width)

    def sums_of(rows: range) -> Floats:
        study.job.check()
        sums = np.zeros((len(rows), *shape), np.float32)
        tiles = [tile for tile in layers.tiles if tile.row in rows]
        for tile, cells in study.index_use.stream(layer, tiles):
            sums[tile.row - rows[0], :, tile.column - columns[0]] = block_sums(cells)
        return sums.reshape(len(rows) * _ACROSS, -1, width)

    bands = (sums_of(span[at : at + _ROWS_AT_ONCE]) for at in range(0, len(span), _ROWS_AT_ONCE))
    band = next(bands)
    above = nothing = np.zeros_like(band[:1])
    for below in chain(bands, [nothing]):
        yield looks_of(np.concatenate([above, band, below[:1]]), features)[1:-1]
        above, band = band[-1:], below


def _on_tissue(study: Study) -> NDArray[np.bool_]:
    """The blocks that are mostly tissue, by the tissue map, which knows fat from glass."""
    tissue = (study.map_by(study.default_tissue_model).labels != GLASS_LABEL).view(np.uint8)
    blocks = tissue.reshape(len(tissue) // BLOCK_CELLS, BLOCK_CELLS, -1, BLOCK_CELLS)
    return np.asarray(blocks.sum(axis=1, dtype=np.uint8).sum(axis=2) >= BLOCK_CELLS**2 / 2)


def _without_the_examples(hits: list[Hit], examples: ExampleLooks) -> list[Hit]:
    """A region that is mostly an example is no news."""
    drawn = shapely.from_wkt(examples.outline_wkt, on_invalid="ignore")
    if drawn is None:
        return hits
    drawn = shapely.make_valid(drawn)
    outlines = np.array([hit.outline_px for hit in hits], object)
    shares = shapely.area(shapely.intersection(outlines, drawn)) / shapely.area(outlines)
    return [hit for hit, share in zip(hits, shares, strict=True) if share < 0.5]
