"""The formats with one file a slide: QuPath's GeoJSON, ASAP's XML and embeddings."""

import json
import re
from collections import Counter
from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path
from xml.etree import ElementTree

from plugin_server.api.embed import Layout, in_layout
from plugin_server.api.features import locked
from plugin_server.api.results import FORMAT_VERSION
from plugin_server.core.outputs import check_outputs, output_file
from plugin_server.core.text import encodable
from plugin_server.errors import RequestError
from plugin_server.runs.export.selection import RunPart, Scanned
from plugin_server.runs.records import SlideEntry
from plugin_server.runs.shapes import without_holes

_GROUP_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_geojson(part: RunPart, path: Path) -> list[str]:
    _write_each(part, path, ".geojson", _geojson)
    return []


def write_asap(part: RunPart, path: Path) -> list[str]:
    _write_each(part, path, ".xml", lambda slide: _asap(slide, part))
    return []


def write_h5(part: RunPart, path: Path) -> list[str]:
    """Each slide's embeddings under the slide's name, as CLAM and TRIDENT expect them."""
    _write_each(part, path, ".h5", lambda slide: _embeddings(slide, part))
    return []


def write_clam(part: RunPart, path: Path) -> list[str]:
    return _write_bags(part, {path / "h5_files": "h5", path / "pt_files": "pt"})


def write_stamp(part: RunPart, path: Path) -> list[str]:
    return _write_bags(part, {path: "stamp"})


def _write_bags(part: RunPart, layouts: dict[Path, Layout]) -> list[str]:
    """Without the slides that have no patch, on which those programs' training would fail."""
    names, (query,) = _file_names(part.manifest.slides), part.queries
    files = {
        id: {
            folder / f"{name}.{'pt' if layout == 'pt' else 'h5'}": layout
            for folder, layout in layouts.items()
        }
        for id, name in names.items()
    }
    check_outputs(*chain(*files.values()), overwrite=part.overwrite)
    notes = []
    for slide in part.slides():
        if not slide.outcome.queries[query.id].hits:
            notes.append(f"{slide.entry.name} is left out: it has no patch of tissue.")
            continue
        hdf5 = _embeddings(slide, part)
        for path, layout in files[slide.entry.id].items():
            with output_file(path) as file:
                file.write(in_layout(hdf5, layout))
    return notes


def _embeddings(slide: Scanned, part: RunPart) -> bytes:
    (query,) = part.queries
    return part.folder.content(slide.entry, query, slide.outcome.queries[query.id])


def _write_each(part: RunPart, path: Path, ending: str, encode: Callable[[Scanned], bytes]) -> None:
    """Into the folder `path`, or if the run has one slide, to a file of that name."""
    is_file = path.suffix.lower() in (ending, ".json") and not path.is_dir()
    if is_file and len(list(islice(part.slides(), 2))) > 1:
        raise RequestError(f"Each slide needs a file of its own. Give a folder, not {path.name}.")
    names = _file_names(part.manifest.slides)
    files = {id: path if is_file else path / f"{name}{ending}" for id, name in names.items()}
    check_outputs(*files.values(), overwrite=part.overwrite)
    for slide in part.slides():
        with output_file(files[slide.entry.id]) as file:
            file.write(encode(slide))


def _file_names(entries: list[SlideEntry]) -> dict[str, str]:
    """The slide's own name, by which ASAP and scripts pair the two, unless another shares it."""
    stems = {entry.id: entry.id if entry.replaced else Path(entry.name).stem for entry in entries}
    uses = Counter(text.casefold() for text in [*stems.values(), *stems])
    portable = re.compile(r'[^\x00-\x1f<>:"/\\|?*.][^\x00-\x1f<>:"/\\|?*]*')
    return {
        id: stem
        if uses[stem.casefold()] == 1 and portable.fullmatch(stem) and len(stem.encode()) < 240
        else id
        for id, stem in stems.items()
    }


def _geojson(slide: Scanned) -> bytes:
    about: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "slide": slide.entry.path,
        "fingerprint": slide.outcome.fingerprint,
        "no_crop": slide.entry.no_crop,
    }
    about |= {} if slide.entry.series is None else {"series": slide.entry.series}
    features = [locked(mark.feature) for mark in slide.marks]
    collection = {"type": "FeatureCollection", "slidequery": about, "features": features}
    return encodable(json.dumps(collection, ensure_ascii=False)).encode()


def _asap(slide: Scanned, part: RunPart) -> bytes:
    """ASAP shows the whole of level 0, so the offset of QuPath's frame is added."""
    root = ElementTree.Element("ASAP_Annotations")
    annotations = ElementTree.SubElement(root, "Annotations")
    groups = ElementTree.SubElement(root, "AnnotationGroups")
    styles = {}
    for number, query in enumerate(part.expressions):
        name, colour = _NOT_XML.sub("", query.text), _GROUP_COLOURS[number % len(_GROUP_COLOURS)]
        styles[query.id] = {"PartOfGroup": name, "Color": colour}
        if slide.outcome.is_done(query):
            style = {"Name": name, "PartOfGroup": "None", "Color": colour}
            ElementTree.SubElement(ElementTree.SubElement(groups, "Group", style), "Attributes")
    for number, hit in enumerate(slide.hits, 1):
        left, top, right, bottom = hit.box.corners
        rings = [[(left, top), (right, top), (right, bottom), (left, bottom)]]
        if hit.is_outline:
            rings = [piece.exterior.coords[:-1] for piece in without_holes(hit.outline_px)]
        style = {"Name": f"Hit {number} (score {hit.score:.2f})"}
        style |= {"Type": "Polygon" if hit.is_outline else "Rectangle", **styles[hit.query.id]}
        for ring in rings:
            annotation = ElementTree.SubElement(annotations, "Annotation", style)
            corners = ElementTree.SubElement(annotation, "Coordinates")
            for order, (x, y) in enumerate(ring):
                at = {"X": f"{x + slide.info.offset_x:.2f}", "Y": f"{y + slide.info.offset_y:.2f}"}
                ElementTree.SubElement(corners, "Coordinate", {"Order": str(order), **at})
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
