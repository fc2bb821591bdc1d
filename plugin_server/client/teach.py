"""The client's teaching of tissue and cell models, and its embeddings."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, Unpack

from plugin_server.api import operations
from plugin_server.api.embed import Embeddings, EmbedRequest
from plugin_server.api.features import Feature
from plugin_server.api.results import Result
from plugin_server.api.teach import (
    CellModelFile,
    GetCellModelRequest,
    GetTissueModelRequest,
    PutCellModelRequest,
    PutTissueModelRequest,
    SlideExamples,
    TeachRequest,
    TeachSummary,
    TissueModelFile,
    check_model_output,
)
from plugin_server.client.base import Calls, Options, PathLike, geojson_text, target_of
from plugin_server.core.jobs import EmbeddedTiles, Event
from plugin_server.core.notes import Code, Note
from plugin_server.errors import NotFoundError, RequestError

GeoJson = PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class TeachCalls(Calls):
    def teach(
        self,
        slide: PathLike | Mapping[PathLike, GeoJson],
        examples: GeoJson | None = None,
        *,
        cells: bool = False,
        output: PathLike | None = None,
        name: str = "",
        replace: bool = False,
        encoder: str = "",
        names_as_classes: bool = False,
        roles: Mapping[str, str] | None = None,
        corrects: str = "",
        **options: Unpack[Options],
    ) -> Result[TeachSummary]:
        """Fit a tissue model to classified annotations, which are in QuPath's pixels.

        `slide` is a slide with its `examples`, a QuPath project, or a mapping from slides to their
        examples. Give the summary's `model` as `tissue_model`. The model is also written to the
        file `output`, and kept under `name`; a name that is taken needs `replace`. The features
        are the places where one more example would help most. With `names_as_classes`, an
        annotation without a class is an example of its name, which is then kept in the model.
        `roles` gives a class a role such as "tumour", or "none", whatever its name says.

        With `corrects`, such as "default", the model is that built-in map with all its classes. An
        example changes only tissue that looks like it and that the map gave the same class.

        With `cells`, the model is of cell types, and is given as `cell_model`. Its examples are
        points, classified detections, or areas whose nuclei all have one class.
        """
        if output is not None:
            check_model_output(Path(output), cells)
        slides, notes = _slides_with_examples(slide, examples, names_as_classes, cells, options)
        request = TeachRequest(
            slides=slides,
            cells=cells,
            encoder=encoder,
            name=name,
            replace=replace,
            roles=dict(roles or {}),
            corrects=corrects,
        )
        taught = self._run(operations.TEACH, request, options)
        if output is not None:
            taught.summary.save(output)
        texts = [note.text for note in notes] + taught.summary.notes
        update = {"notes": texts, "coded_notes": notes + taught.summary.coded_notes}
        summary = taught.summary.model_copy(update=update)
        return Result(summary, list(taught.features))

    def put_tissue_model(
        self, path: PathLike, name: str = "", *, replace: bool = False
    ) -> TissueModelFile:
        """Hand over a taught model's file, to be kept under `name`, or else as a draft."""
        request = PutTissueModelRequest(content=_content_of(path), name=name, replace=replace)
        return self._run(operations.PUT_TISSUE_MODEL, request, {}).summary

    def get_tissue_model(self, name: str) -> TissueModelFile:
        """The file of the taught model that is kept under `name`. Its `save` writes it."""
        return self._run(operations.GET_TISSUE_MODEL, GetTissueModelRequest(model=name), {}).summary

    def put_cell_model(
        self, path: PathLike, name: str = "", *, replace: bool = False
    ) -> CellModelFile:
        """Hand over a cell model's file, to be kept under `name`, or else as a draft."""
        request = PutCellModelRequest(content=_content_of(path), name=name, replace=replace)
        return self._run(operations.PUT_CELL_MODEL, request, {}).summary

    def get_cell_model(self, name: str) -> CellModelFile:
        """The file of the cell model that is kept under `name`. Its `save` writes it."""
        return self._run(operations.GET_CELL_MODEL, GetCellModelRequest(model=name), {}).summary

    def embed(
        self, slide: PathLike, *, encoder: str = "", **options: Unpack[Options]
    ) -> Embeddings:
        """One vector for each tile of tissue. The result's `save` writes them as HDF5."""
        request = EmbedRequest(**target_of(slide, options), encoder=encoder)
        parts: list[EmbeddedTiles] = []

        def collect(event: Event) -> None:
            if isinstance(event, EmbeddedTiles):
                parts.append(event)
            elif on_event := options.get("on_event"):
                on_event(event)

        summary = self._run(operations.EMBED, request, {**options, "on_event": collect}).summary
        return Embeddings.from_parts(summary, parts)


def _content_of(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise NotFoundError(f"Cannot read {path}: {error.strerror}. Check the name.") from None


def _slides_with_examples(
    slide: PathLike | Mapping[PathLike, GeoJson],
    examples: GeoJson | None,
    by_name: bool,
    cells: bool,
    options: Options,
) -> tuple[list[SlideExamples], list[Note]]:
    """What to teach from, and notes on what was left out."""
    if not isinstance(slide, Mapping) and not _is_project(Path(slide)):
        if examples is None:
            raise RequestError(
                "There are no examples.",
                remedy="Give classified annotations as {examples}, or name a QuPath project in "
                "place of the slide.",
            )
        slide = {slide: examples}
    elif examples is not None:
        raise RequestError(
            "A project or a mapping brings its own examples.", remedy="Leave out {examples}."
        )
    if not isinstance(slide, Mapping):
        return _examples_of_project(slide, by_name, cells, options)
    return [
        SlideExamples(
            **target_of(path, options),
            examples_geojson=geojson_text(drawn),
            names_as_classes=by_name,
        )
        for path, drawn in slide.items()
    ], []


def _is_project(path: Path) -> bool:
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path's raises on long names)
    return path.suffix.lower() == ".qpproj" or (is_folder and any(path.glob("*.qpproj")))


def _examples_of_project(
    project: PathLike, by_name: bool, cells: bool, options: Options
) -> tuple[list[SlideExamples], list[Note]]:
    from plugin_server.annotations.examples import left_out_note
    from plugin_server.qupath import project_images, read_objects

    if options.get("region") or options.get("roi"):
        raise RequestError(
            "A project has several slides, so no one area applies.",
            remedy="Leave out {region} and {roi}.",
        )
    slides, notes, objects = [], [], read_objects(project, detections=cells)
    left_out: Counter[str] = Counter()
    for image in project_images(project):
        # A project also holds rulers and results, which would only swell the request.
        used = (_cells_among if cells else _areas_among)(objects[image.id], by_name, left_out)
        if not used:
            continue
        if image.problem or image.path is None:
            text = f"Its examples were not used: {image.problem}"
            notes.append(Note(text, Code.EXAMPLES_LEFT_OUT))
            continue
        own: Options = {**options, "no_crop": image.no_crop, "series": image.series}
        own["mpp"] = image.mpp or options.get("mpp")
        if options.get("marker") and not options.get("stain_vectors"):
            own["stain_vectors"] = image.stain_vectors
        slides.append(
            SlideExamples(
                **target_of(image.path, own),
                examples_geojson=json.dumps(used),
                names_as_classes=by_name,
            )
        )
    notes += left_out_note(left_out)
    if not slides:
        advice = "Put points on nuclei" if cells else "Draw areas"
        cause = f"There are no examples in {project}. {advice}, give each a class, and save."
        raise RequestError(" ".join([cause, *(note.text for note in notes)]))
    return slides, notes


def _areas_among(objects: list[Feature], by_name: bool, left_out: Counter[str]) -> list[Feature]:
    from plugin_server.annotations.examples import read_examples

    drawn = [
        read_examples(json.dumps(each), classified=True, names_as_classes=by_name, line_width_px=1)
        for each in objects
    ]
    left_out.update(kind for each in drawn for kind in each.left_out.elements())
    return list(compress(objects, (each.examples for each in drawn)))


def _cells_among(objects: list[Feature], by_name: bool, left_out: Counter[str]) -> list[Feature]:
    from plugin_server.annotations.cell_examples import read_cell_examples

    drawn = read_cell_examples(json.dumps(objects), names_as_classes=by_name)
    left_out.update(drawn.left_out)
    return drawn.features if drawn.examples else []
