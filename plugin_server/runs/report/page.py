"""Writing report.html: one file, with its script, style, data and pictures inside.

Text reaches the page only as JSON, and the script shows it only through `textContent`. Each
picture is a block of its own, which the browser leaves alone until that slide is on screen.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from pathrag.nuclei import CLASSES
from plugin_server.core.classes import class_named
from plugin_server.core.files import replacing
from plugin_server.core.text import encodable
from plugin_server.query.asking import topics
from plugin_server.query.subjects import nuclei_of
from plugin_server.query.vocabulary import Vocabulary
from plugin_server.runs.export.tables import caveats_of, is_inconclusive, share_of_tissue
from plugin_server.runs.folder import THUMBNAIL, RunFolder, view_name
from plugin_server.runs.records import Manifest, Outcome, ScanQuery, SlideEntry

OVERVIEW_BYTES = 48 << 20
"""For thumbnails, boxes, heat maps and answers; enough for about 1,000 slides."""
CROP_BYTES = 16 << 20
_Ranked = list[tuple[float, int]]


def write_report(folder: RunFolder, manifest: Manifest, path: Path) -> None:
    """Write the page, with as many pictures as its size allows."""
    page, style, plots, script = (
        (files(__package__) / name).read_text("utf-8")
        for name in ("page.html", "page.css", "plots.js", "page.js")
    )
    values = {"style": style, "script": plots + script}
    values |= {f"{name}_hash": _hash(text) for name, text in values.items()}
    head, tail = (Template(part).substitute(values) for part in page.split("<!-- data -->"))
    with replacing(path) as file:
        file.write(head.encode())
        file.writelines(text.encode() for text in _data(folder, manifest))
        file.write(tail.encode())


def _data(folder: RunFolder, manifest: Manifest) -> Iterator[str]:
    texts: dict[str, int] = {}
    """Notes and causes recur on many slides, so each is written once and named by its number."""
    measures: dict[str, int] = {}
    """The same goes for the names of measurements."""
    orders = [_order_of(query) for query in manifest.queries]
    rankings: list[_Ranked] = [[] for _ in orders]
    yield '<script type="application/json" id="slides">['
    for number, (entry, outcome) in enumerate(folder.outcomes(manifest)):
        row = _slide(entry, outcome, manifest, texts, measures)
        yield f"{',' if number else ''}\n{_json(row)}"
        for result, order, ranking in zip(row["results"], orders, rankings, strict=True):
            if result and "error" not in result:
                ranking.append((-(result.get(order) or row["density"].get(order) or 0), number))
    yield "]</script>\n"
    queries = [
        {"kind": query.kind, "text": query.text, "order": order}
        for query, order in zip(manifest.queries, orders, strict=True)
    ]
    about: dict[str, Any] = {
        "name": encodable(folder.path.resolve().name),
        "settings": manifest.settings,
    }
    about["measures"] = list(measures)
    yield _block("run", {**about, "queries": queries, "classes": CLASSES, "texts": list(texts)})
    yield from _pictures(folder, manifest, rankings)


def _order_of(query: ScanQuery) -> str:
    """What ranks the slides at first. A question has no score, but may be about one cell type."""
    if query.kind == "find":
        return "share"
    if query.kind != "ask":
        return "input"
    cells = tuple(map(class_named, CLASSES))
    known = Vocabulary(cells, cells)
    named = filter(None, (nuclei_of(target, known) for target in topics(query.text, known)))
    types = {name for nuclei in named for name in known.cell_classes(nuclei)}
    return types.pop() if len(types) == 1 else "All"


def _slide(
    entry: SlideEntry,
    outcome: Outcome,
    manifest: Manifest,
    texts: dict[str, int],
    measures: dict[str, int],
) -> dict[str, Any]:
    def result(query: ScanQuery) -> dict[str, Any] | None:
        if not (found := outcome.queries.get(query.id)):
            return None
        if found.status == "failed":
            return {"error": texts.setdefault(found.error, len(texts))}
        by_outline = found.outline_area_px is not None
        area_px = found.outline_area_px if by_outline else found.box_area_px
        values = {
            "hits": found.hits,
            "best": found.best_score,
            "share": None if is_inconclusive(found) else share_of_tissue(area_px, found, outcome),
            "inconclusive": is_inconclusive(found) or None,
            "outlined": by_outline or None,
            "revision": found.revision,
            "value": found.summary.get("value"),
            "unit": found.summary.get("unit"),
            "regions": _regions(found.summary, measures) or None,
            "answer": found.summary.get("answer"),
            "basis": found.summary.get("basis"),
            "model": found.summary.get("model"),
            "notes": [texts.setdefault(note, len(texts)) for note in caveats_of(found)],
        }
        return {name: value for name, value in values.items() if value is not None}

    info, tissue = outcome.info, outcome.tissue_mm2
    counts = {**outcome.counts, "All": sum(outcome.counts.values())}
    return {
        "name": entry.name,
        "columns": list(entry.columns.items()),
        "size": info and [info.width, info.height],
        "tissue": tissue,
        "unreliable": outcome.unreliable_share,
        "density": {name: round(n / tissue, 1) for name, n in counts.items()}
        if tissue and outcome.counts
        else {},
        "results": list(map(result, manifest.queries)),
    }


def _regions(summary: dict[str, Any], measures: dict[str, int]) -> list[dict[str, Any]]:
    """Each measured region's name and class, and its figures in the order of `measures`.

    A column joins `measures` with its first value, since most slides lack most classes.
    """
    regions = summary.get("regions", ())
    for name in summary.get("columns", ()):
        if any(region["values"].get(name) is not None for region in regions):
            measures.setdefault(name, len(measures))
    return [
        {
            "name": region["region"],
            "class": region["region_class"],
            "values": [_shortened(region["values"].get(name)) for name in measures],
        }
        for region in regions
    ]


def _shortened(value: float | None) -> float | None:
    """To four digits, and without the ".0" of a whole number."""
    if value is None:
        return None
    rounded = float(f"{value:.4g}")
    return int(rounded) if rounded.is_integer() else rounded


def _pictures(folder: RunFolder, manifest: Manifest, rankings: list[_Ranked]) -> Iterator[str]:
    """The best slides of every query come first, in case not all have room."""
    places = sorted(
        (rank, query, slide)
        for query, ranking in enumerate(rankings)
        for rank, (_, slide) in enumerate(sorted(ranking))
    )
    overview_room, crop_room, shown = OVERVIEW_BYTES, CROP_BYTES, set()
    for _, query, slide in places:
        if overview_room <= 0:
            return
        home, blocks = folder.folder_of(manifest.slides[slide]), ""
        with suppress(OSError, ValueError, KeyError, TypeError):  # the numbers stand without it
            view = json.loads((home / view_name(manifest.queries[query])).read_bytes())
            crop_bytes = sum(len(crop["jpeg"] or "") for crop in view["crops"])
            if crop_room <= 0:
                view["crops"], crop_bytes = [{**crop, "jpeg": None} for crop in view["crops"]], 0
            blocks = _block(f"view-{slide}-{query}", view)
            overview_room, crop_room = overview_room + crop_bytes, crop_room - crop_bytes
            if slide not in shown:
                shown.add(slide)
                jpeg = base64.b64encode((home / THUMBNAIL).read_bytes()).decode()
                blocks += _block(f"thumbnail-{slide}", jpeg)
        overview_room -= len(blocks)
        yield blocks


def _block(name: str, value: object) -> str:
    return f'<script type="application/json" id="{name}">{_json(value)}</script>\n'


def _json(value: object) -> str:
    """Without <, no text can end the block that it stands in."""
    text = encodable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    return text.replace("<", "\\u003c").replace(">", "\\u003e")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
