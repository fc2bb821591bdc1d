"""A picture of a result on its slide."""

import textwrap
from collections.abc import Iterable

import shapely
from PIL import Image, ImageDraw, ImageFont
from shapely.geometry import shape

from plugin_server.api.features import Feature
from plugin_server.core.geometry import BoxPx

_LABELLED = 12
_LINE_PX = 22


def draw_preview(
    view: Image.Image, box: BoxPx, features: Iterable[Feature], caption: str = ""
) -> Image.Image:
    """Draw `features` on `view`, which shows `box`. Only the first few get a label."""
    image = view.convert("RGB")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    origin, scale = (box.x, box.y), (image.width / box.width, image.height / box.height)
    labels: list[tuple[float, float, str, tuple[int, ...]]] = []
    for feature in features:
        properties = feature["properties"]
        colour = tuple(properties["classification"]["color"])
        outline = shapely.transform(shape(feature["geometry"]), lambda xy: (xy - origin) * scale)
        is_annotation = properties["objectType"] == "annotation"
        for ring in shapely.get_rings(shapely.get_parts(outline)):
            if is_annotation:
                draw.line(list(ring.coords), "white", 4)
            draw.line(list(ring.coords), colour, 2 if is_annotation else 1)
        if is_annotation and len(labels) < _LABELLED:
            score = properties["measurements"].get("Score")
            text = properties["name"] if score is None else f"{len(labels) + 1}: {score:.2f}"
            labels.append((outline.bounds[0], outline.bounds[1], text, colour))
    taken = shapely.Polygon()
    for x, y, text, colour in labels:
        width = draw.textlength(text, font) + 6
        x, y = max(min(x, image.width - width), 0), max(y - 17, 0)
        while taken.intersects(shapely.box(x + 1, y + 1, x + width - 1, y + 16)):
            y += 17
        taken = taken.union(shapely.box(x, y, x + width, y + 17))
        draw.rectangle((x, y, x + width, y + 17), colour)
        draw.text((x + 3, y), text, "white", font)
    return _captioned(image, caption) if caption else image


def _captioned(image: Image.Image, caption: str) -> Image.Image:
    width = max(image.width, 400)
    caption = caption.replace("²", "2").replace("µ", "u")  # Pillow's font has neither
    lines = [part for line in caption.splitlines() for part in textwrap.wrap(line, width // 8)]
    page = Image.new("RGB", (width, image.height + _LINE_PX * len(lines) + 12), "white")
    page.paste(image)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    for number, line in enumerate(lines):
        draw.text((8, image.height + 6 + number * _LINE_PX), line, "black", font)
    return page
