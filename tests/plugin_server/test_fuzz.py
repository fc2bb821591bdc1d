"""Mutated input to each parser of ours raises nothing but our own errors.

FUZZ_RUNS sets the length of the run; the default suits CI.
"""

import json
import os
import random
from functools import partial

import pytest
from PIL import Image

from pknet.data.refpath import read_refpath
from pknet.errors import PKNetError
from plugin_server.annotations.own_nuclei import read_own_nuclei
from plugin_server.annotations.roi import read_roi
from plugin_server.core import addresses
from plugin_server.core.settings import load_settings
from plugin_server.core.text import read_text
from plugin_server.errors import SlideQueryError
from plugin_server.operations.ask.conversation import read_conversation
from plugin_server.query import read_expression, read_question, to_json
from plugin_server.qupath import project_images
from plugin_server.scans.inputs.discovery import Finder
from plugin_server.scans.inputs.queries import read_queries
from plugin_server.scans.inputs.slide_lists import read_slide_list
from plugin_server.slides.opening import local_path
from tests.plugin_server.query.vocabularies import DEFAULT

RUNS = int(os.environ.get("FUZZ_RUNS", "150"))
PIECES = [
    b"",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b"-1",
    b"1e999",
    b"NaN",
    b"true",
    b"\0",
    b"\xff",
    b"\n",
]
PIECES += [
    b'"',
    b",",
    b":",
    b"[" * 2000,
    b"%",
    b" not ",
    b"\xed\xa0\x80",
    b'"\\ud800"',
    b"9" * 5000,
]
FEATURE = {
    "type": "Feature",
    "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]},
    "properties": {
        "objectType": "detection",
        "name": "stroma",
        "classification": {"name": "Tumor", "color": [1, 2, 3]},
        "metadata": {"slidequery.kind": "answer", "slidequery.conversation": "{}"},
    },
}
GEOJSON = json.dumps({"type": "FeatureCollection", "features": [FEATURE]})
BUILDER = {"builderType": "uri", "providerClassName": "Openslide", "uri": "file:/a.svs", "args": []}
ENTRY = {"entryID": 1, "imageName": "a", "metadata": {"k": "v"}, "serverBuilder": BUILDER}
RECORD = {"image": "a.png", "bbox": [0, 0, 5, 5], "expression": ["stroma"], "mpp": 0.5}
EXPRESSION = "dense TILs next to tumour or stroma, without large nuclei, in the upper left"


def on_text(parse):
    return lambda path: parse(read_text(path))


def settings(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLIDEQUERY_CONFIG", str(path))
        load_settings()


QUERY = to_json(read_expression("large tumour nests near dense lymphocytes", DEFAULT).query)
PARSERS = {
    "expression.txt": (on_text(partial(read_expression, vocabulary=DEFAULT)), EXPRESSION),
    "query.json": (on_text(partial(read_expression, vocabulary=DEFAULT)), QUERY),
    "question.txt": (
        on_text(partial(read_question, vocabulary=DEFAULT)),
        f"How many {EXPRESSION}?",
    ),
    "address.txt": (on_text(addresses.split), "https://[::1]:50051/"),
    "uri.txt": (on_text(local_path), "file:///C:/a%20b/c.svs"),
    "settings.toml": (settings, "device = 'cpu'\ncache = '~/a'\nmax_requests = 3\nicc = true"),
    "slides.csv": (lambda path: read_slide_list(path, Finder(), []), "Slide;MPP\na.svs;0,25"),
    "queries.csv": (lambda path: list(read_queries(path)), "kind,query\nfind,stroma"),
    "refpath.jsonl": (read_refpath, json.dumps(RECORD)),
    "roi.geojson": (on_text(read_roi), GEOJSON),
    "imagescope.xml": (
        on_text(read_roi),
        '<Annotations><Annotation Name="A"><Region Type="2" NegativeROA="0"><Vertices>'
        '<V X="0" Y="0"/><V X="9" Y="9"/></Vertices></Region></Annotation></Annotations>',
    ),
    "asap.xml": (
        read_own_nuclei,
        '<ASAP_Annotations><Annotation Type="Dot" PartOfGroup="A"><Coordinate Order="0" X="1" '
        'Y="2"/></Annotation><Group Name="A" PartOfGroup="None"/></ASAP_Annotations>',
    ),
    "r.txt": (lambda path: read_slide_list(path, Finder(), []), '"slide" "mpp"\n"1" "a.svs" 0.5'),
    "nuclei.geojson": (read_own_nuclei, GEOJSON),
    "answer.geojson": (read_conversation, GEOJSON),
    "project.qpproj": (project_images, json.dumps({"uri": "file:/p/x", "images": [ENTRY]})),
}


def mutated(data, rng):
    """Half the time a whole JSON value is replaced, so that the text still parses."""
    if data.startswith(b"{") and rng.random() < 0.5:
        root = node = [json.loads(data)]
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not node[key] or not isinstance(node[key], dict | list) or rng.random() < 0.2:
                node[key] = rng.choice([None, [], {}, "", "x", -1, 1e308, True, [[]], [None]])
                return json.dumps(root[0]).encode()
            node = node[key]
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        piece = rng.choice([*PIECES, data[other : other + 12]])
        data = data[:start] + piece + data[start + rng.randint(0, 6) :]
    return data


@pytest.mark.parametrize("name", PARSERS)
def test_only_our_own_errors_come_out(name, tmp_path):
    (parse, sample), path, rng = PARSERS[name], tmp_path / name, random.Random(0)
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    path.write_text(sample)
    parse(path)
    for _ in range(RUNS):
        path.write_bytes(data := mutated(sample.encode(), rng))
        try:
            parse(path)
        except (SlideQueryError, PKNetError) as error:
            assert str(error)
        except Exception as error:
            pytest.fail(f"{error!r} on {data[:400]!r}")
