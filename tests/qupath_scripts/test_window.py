"""The menu and its window in real QuPath. These run when PAQUO_QUPATH_DIR is set."""

import json
import shutil
import time

import pandas as pd
import pytest
import shapely
from shapely.geometry import shape

from plugin_server.annotations.marks import Verdict, read_marks
from plugin_server.assets import DEMO_SLIDE
from plugin_server.operations.find import operation
from plugin_server.qupath import read_objects
from tests.qupath_scripts.support import CELL, EXAMPLES, HOSTILE, TAUGHT

pytestmark = pytest.mark.slow

EXPRESSION = "epithelial cells"
FROM_FILE = {
    "plain": lambda x, y, width, height: [x, y, width, height],
    "cropped": lambda x, y, width, height: [x - 64, y - 32, width, height],
    "rotated": lambda x, y, width, height: [560 - y - height, x, height, width],
}
HALVES = [(80, 40, 180, 280), (270, 40, 180, 280)]


def metadata_of(features):
    return [feature["properties"].get("metadata", {}) for feature in features]


def test_the_menu(qupath, server, client, root, tmp_path, monkeypatch):
    slide = shutil.copy(DEMO_SLIDE, root)
    find = operation.find

    def hesitant(study, request):
        for _ in range(40 * ("stroma" in request.expression)):
            study.job.check()
            time.sleep(0.1)
        return find(study, request)

    monkeypatch.setattr(operation, "find", hesitant)
    project = qupath.make_project(tmp_path / "project", slide, "plain", "rotated")
    seen = qupath.tour("menu_tour.groovy", project, server=server.url, question=HOSTILE)

    hits = len(client.find(slide, EXPRESSION, shape="outline").features)
    assert "reads plain itself" in seen["connection"]
    assert seen["find"]["headline"].startswith(f"{hits} regions") and seen["names"] == []
    assert seen["find"]["warning"].endswith("not used: viable")
    assert (seen["refused"]["headline"], seen["refused"]["objects"]) == ("No result", 0)
    assert seen["refused"]["focus"] == "text"
    assert 'Cannot measure "mitoses"' in seen["refused"]["warning"]
    assert f'wording that works is "{EXPRESSION}"' in seen["refused"]["warning"]
    kept = dict.fromkeys(["found", "redone", "reworded", "one query cleared"], hits)
    assert seen["counts"] == kept | {"undone": 0, "cleared": 2}
    assert seen["drawn"] == {"top": 1, "undone": hits, "hidden": 0, "reopened": 0, "all": hits}
    assert [name.endswith(f"({hits})") for name in seen["queries"]] == [True, True]
    assert seen["centre"] == pytest.approx(seen["centroid"], abs=1)
    assert "(accepted)" in seen["rows"][0] and "(rejected)" in seen["rows"][1]
    assert "like the example on the whole slide" in seen["like"]["headline"]
    assert seen["cancel"]["warning"] == "Cancelled. Nothing was added."
    assert seen["nothing"]["headline"] == f'Nothing found for "{EXPRESSION}" in the selection'
    assert seen["ask"]["details"].startswith('No number is given. Cannot measure "script"')
    counted = client.ask(slide, "How many epithelial cells are there?").summary.value
    assert seen["follow-ups"][1]["details"].startswith(f"Counted: {counted:,.0f} epithelial cells.")
    assert [reply["headline"] for reply in seen["follow-ups"]] == ["Answered from measurements"] * 2
    assert seen["ask"]["added"] == 0
    assert HOSTILE in seen["description"] and seen["active elements"] == 0
    assert "nuclei in" in seen["nuclei"]["headline"]
    assert seen["chosen query"] >= 3  # in view after reopening, though the list shows three rows
    assert "saved with plain" in seen["switch"]["warning"] and seen["on the other image"] == 0
    assert "Pixels were sent" in seen["rotated"]["details"]
    assert seen["locked"] is True

    saved = metadata_of(read_objects(project)["1"])
    assert any(about.get("slidequery.expression") == "stroma" for about in saved)
    answers = {a["slidequery.question"]: a for a in saved if a.get("slidequery.kind") == "answer"}
    history = answers["And epithelial cells?"]["slidequery.conversation"]
    assert "How many lymphocytes" in history and "How many stromal" in history
    [accepted, *_], _ = read_marks(tmp_path / "rotated.geojson")
    left, top, right, bottom = seen["rotated box"]
    assert accepted.verdict is Verdict.ACCEPTED
    in_file = (top, 2967 - right, bottom, 2967 - left)
    assert accepted.outline_px.bounds == pytest.approx(in_file, abs=0.02)


def test_choices_hold_for_one_image_and_a_tab_runs_for_the_project(
    qupath, server, client, picture, cell_model, tmp_path
):
    slide, question = picture["path"], "How many tumour cells are there?"
    project = qupath.make_project(tmp_path / "project", slide, "plain", "plain")
    order = {"server": server.url, "question": question, "cells": cell_model["name"]}
    seen = qupath.tour("ticks_tour.groovy", project, **order)

    refusal = seen["refused"]["warning"]
    assert '"All epithelium is tumour"' in refusal and "--" not in refusal
    count = client.ask(slide, question, assume_tumour=True).summary.value
    assert all(f" {count:.0f} " in seen[way]["details"] for way in ("ticked", "drawn"))
    assert seen["classes"] == client.nuclei(slide, cell_model=order["cells"]).summary.counts
    assert {CELL, "Unknown"} <= set(seen["listed"])
    assert {name: int(text) for name, text in seen["rings"].items()} == seen["classes"]
    assert seen["next"] == {"ticks": 0, "cells": "", "headline": ""}
    assert seen["scores the selection"] is True
    assert seen["reopened"] == {"ticks": 3, "cells": order["cells"], "headline": ""}
    [region] = read_objects(project)["2"]
    assert region["properties"]["measurements"][f"own_{CELL.lower()}_nuclei"] > 0
    assert "no such annotations" in seen["project"][0] and len(seen["project"]) >= 2
    assert seen["project"][-1].endswith("figures. Run it on that image to see why.")


def test_a_clicked_class_is_learned_once_it_has_a_role(
    qupath, server, picture, ten_clicks, tmp_path
):
    [(_, clicks, name)] = ten_clicks
    project = qupath.make_project(tmp_path / "project", picture["path"], "plain", "plain")
    seen = qupath.tour("role_tour.groovy", project, server=server.url, clicks=clicks, name=name)

    assert f'"{name}" has no role' in seen["without"]["warning"] and seen["before"] == ""
    assert seen["moved"]["warning"] == seen["without"]["warning"]
    assert seen["with"]["warning"] == "" and int(seen["after"]) > 100
    assert seen["shown"] == {"other class": "", "other image": "", "reopened": "epithelium"}
    assert seen["step"].count(f"roles={name}=epithelium") == 1


def test_map_teach_find_measure_and_export(qupath, server, client, picture, tmp_path):
    """By path, by pixels, and on a cropped and a rotated entry. Each step is then repeated."""
    views = {"path": "plain", "pixels": "plain", "cropped": "cropped", "rotated": "rotated"}
    project = qupath.make_project(tmp_path / "project", picture["path"], *views.values())
    images = [
        {
            "name": name,
            "transfer": "pixels" if name == "pixels" else "auto",
            "corrects": view == "plain",
            "examples": [FROM_FILE[view](*box) for box in EXAMPLES],
            "regions": [FROM_FILE[view](*box) for box in HALVES],
        }
        for name, view in views.items()
    ]
    seen = qupath.tour(
        "study_tour.groovy", project, server=server.url, images=images, taught=TAUGHT
    )

    table = pd.read_csv(tmp_path / "table.tsv", sep="\t")
    assert len(table) == sum(seen[name]["objects"] for name in views)
    assert len((tmp_path / "table.tsv").read_text("utf-8").splitlines()) == len(table) + 1
    assert {"Epithelium", TAUGHT} <= set(seen["classes"])
    halves = table[table["Name"].isin(["Half 1", "Half 2"])]
    assert len(halves) == 2 * len(views)
    for (name, rows), box in zip(halves.groupby("Name"), HALVES, strict=True):
        [expected] = client.measure(picture["path"], region=box, tissue_model="path").summary.rows
        for column in ("tissue_mm2", "epithelial_nuclei", f"{TAUGHT.lower()}_mm2"):
            assert rows[column].iloc[0] == pytest.approx(expected[column], abs=1e-4), name
        assert list(rows["tissue_mm2"]) == pytest.approx([expected["tissue_mm2"]] * 4, rel=0.05)
        [asked] = rows.filter(like="How many epithelial cells").T.to_numpy()
        assert list(asked) == list(rows["epithelial_nuclei"])

    for image, features in zip(images, read_objects(project).values(), strict=True):
        here = seen[image["name"]]
        assert ("from its file" in here["map"]["details"]) == (image["name"] == "path")
        assert here["added"] == 0 and {"Epithelium", "Stroma"} <= here["legend"].keys()
        kept = [
            about for about in metadata_of(features) if about.get("slidequery.kind") == "tissue"
        ]
        assert {about["slidequery.class"] for about in kept} == {"Epithelium"}
        done = "Corrected the map with" if image["corrects"] else "Taught"
        assert here["teach"]["headline"] == f"{done} {TAUGHT}"
        assert here["model"] == ("path" if image["name"] == "path" else f"project:{image['name']}")
        assert "Half 1: " in here["ask"]["details"] and "Half 2: " in here["ask"]["details"]
        found = shapely.union_all(
            [
                shape(feature["geometry"])
                for feature, about in zip(features, metadata_of(features), strict=True)
                if about.get("slidequery.kind") == "hit"
            ]
        )
        for x, y, width, height in image["examples"]:
            assert (
                found.intersection(shapely.box(x, y, x + width, y + height)).area
                > width * height / 2
            )

    steps = seen["rotated"]["workflow"]
    assert len(steps) == 6
    clear = "removeObjects(getAnnotationObjects().findAll { it.metadata['slidequery.kind'] })"
    clear += "; getCurrentHierarchy().rootObject.metadata.clear()"
    script = tmp_path / "workflow.groovy"
    script.write_text(
        "\n".join([clear, *steps, "println 'OBJECTS ' + getAllObjects(false).size()"])
    )
    run = qupath.script("-p", project, "-i", "rotated", script)
    assert f"OBJECTS {seen['rotated']['objects']}\n" in run.stdout, json.dumps(steps) + run.stderr
