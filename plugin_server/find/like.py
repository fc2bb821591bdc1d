"""The grounder that finds what looks like some examples."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from pathrag.tissue import FEATURE_WIDTH, GLASS_LABEL, features_version
from pathrag.tissue.teaching_cells import Floats
from pathrag.tissue.teaching_likeness import (
    BLOCK_CELLS,
    LOOK_WIDTH,
    block_sums,
    likeness,
    looks_of,
    most_alike,
    typical_looks,
)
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
from plugin_server.core.settings import Settings
from plugin_server.errors import LimitError, RequestError
from plugin_server.find.hits import Found, Hit
from plugin_server.find.scored_blocks import GOOD_SCORE, hits_of_blocks
from plugin_server.index.layer import CELLS, digest_of
from plugin_server.study.study import Study

MOST_EXAMPLES = 200
_ACROSS = CELLS // BLOCK_CELLS
_ROWS_AT_ONCE = 8
_FEWEST_REGIONS = 10
_PORTABLE_START = '{"slidequery_looks":'
_Look = Annotated[list[FiniteFloat], Field(min_length=LOOK_WIDTH, max_length=LOOK_WIDTH)]


class ExampleLooks(BaseModel):
    """How some examples look, in a form that any slide can be searched with."""

    slidequery_looks: int = Field(default=1, ge=1, le=1)
    """The version of this format."""
    features: str
    slide: str
    """The fingerprint of the slide that they were drawn on."""
    outline_wkt: str
    """Where the wanted ones lie on that slide, in QuPath's pixels."""
    name: str
    count: int
    wanted: list[_Look] = Field(min_length=1, max_length=4 * MOST_EXAMPLES)
    unwanted: list[_Look] = Field(max_length=4 * MOST_EXAMPLES)
    notes: list[str]


def portable_examples(study: Study, like_geojson: str) -> str:
    """Examples that were drawn on the study's slide, as a `like_geojson` for any slide."""
    given = _read(like_geojson)
    return (given if isinstance(given, ExampleLooks) else _looks(study, given)).model_dump_json()


class ExampleGrounder:
    """Ranks tissue by the distance of its built-in features from those of the examples."""

    revision = 1

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        if not request.like_geojson:
            raise RequestError(
                "There are no examples to look for.", remedy="Give them with {like}."
            )
        self._examples, self._expression = _read(request.like_geojson), request.expression.strip()

    @property
    def model(self) -> str:
        return f"tissue-features-{features_version()}"

    def search(self, study: Study) -> Found:
        given = self._examples
        examples = given if isinstance(given, ExampleLooks) else _looks(study, given)
        wanted, unwanted = (
            np.array(looks, np.float32).reshape(-1, LOOK_WIDTH)
            for looks in (examples.wanted, examples.unwanted)
        )
        study.prepare(study.tissue_layer)
        scores = np.concatenate(
            [likeness(band, wanted, unwanted) for band in _bands_of_looks(study)]
        )
        scores *= _on_tissue(study)
        name = f"Like {self._expression or examples.name or 'the example'}"
        hits = hits_of_blocks(study, scores, most_alike(scores), name, _FEWEST_REGIONS)
        if examples.slide == study.slide.fingerprint:
            hits = _without_the_examples(hits, examples)
        notes = ["Scores are likeness in colour and texture, not identity.", *examples.notes]
        if any(hit.score < GOOD_SCORE for hit in hits):
            notes.append(
                f"Little is close to it, so weak matches, under {GOOD_SCORE}, are listed too."
            )
        plural = "the example" if examples.count == 1 else f"one of {examples.count} examples"
        return Found(
            hits,
            understood=[f"tissue that looks like {plural}"],
            unused=[self._expression] if self._expression else [],
            notes=notes,
            identity=digest_of([examples.wanted, examples.unwanted]),
        )


def _read(like_geojson: str) -> Drawn | ExampleLooks:
    if like_geojson.startswith(_PORTABLE_START):
        try:
            looks = ExampleLooks.model_validate_json(like_geojson)
        except ValidationError:
            raise RequestError(
                "The stored examples are damaged. Give their GeoJSON again."
            ) from None
        if looks.features != features_version():
            raise RequestError(
                "The stored examples are of another release's features. Give their GeoJSON again."
            )
        return looks
    drawn = read_examples(like_geojson.strip() or "[]", classified=False)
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


def _looks(study: Study, drawn: Drawn) -> ExampleLooks:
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
        features=features_version(),
        slide=study.slide.fingerprint,
        outline_wkt=shapely.to_wkt(union_of([each.outline_px.simplify(8) for each in used]), 0),
        name=names.pop() if len(names) == 1 else "the examples",
        count=len(used),
        wanted=wanted,
        unwanted=unwanted,
        notes=left_out_note(left_out),
    )


def _looks_of_example(study: Study, example: Example) -> Floats:
    """From the example's own cells alone, whatever lies around it."""
    own = study.within(Area.of(study.slide.box, None, example.outline_px))
    tissue = own.map_by(own.default_tissue_model)
    window, shares = tissue.cover(own.area)
    inside = np.zeros(tissue.labels.shape, bool)
    inside[window] = (shares > 0) & (shares >= shares.max() / 2)
    inside &= tissue.labels != GLASS_LABEL
    features = own.layers.stitched(own.tissue_layer, None, np.zeros(FEATURE_WIDTH, np.uint8))
    sums = block_sums(features * inside[..., None])
    cells = sums[..., -1]
    if not cells.any():
        return np.zeros((0, LOOK_WIDTH), np.float32)
    return typical_looks(looks_of(sums)[cells >= cells.max() / 2])


def _bands_of_looks(study: Study) -> Iterator[Floats]:
    """The looks of the blocks of the study's tiles, some rows at a time."""
    (span, columns), layers = study.layers.span, study.layers
    shape = (_ACROSS, len(columns), _ACROSS, LOOK_WIDTH + 1)

    def sums_of(rows: range) -> Floats:
        study.job.check()
        sums = np.zeros((len(rows), *shape), np.float32)
        tiles = [tile for tile in layers.tiles if tile.row in rows]
        for tile, features in study.index_use.stream(study.tissue_layer, tiles):
            sums[tile.row - rows[0], :, tile.column - columns[0]] = block_sums(features)
        return sums.reshape(len(rows) * _ACROSS, -1, LOOK_WIDTH + 1)

    bands = (sums_of(span[at : at + _ROWS_AT_ONCE]) for at in range(0, len(span), _ROWS_AT_ONCE))
    band = next(bands)
    above = nothing = np.zeros_like(band[:1])
    for below in chain(bands, [nothing]):
        yield looks_of(np.concatenate([above, band, below[:1]]))[1:-1]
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
