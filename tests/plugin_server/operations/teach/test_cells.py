"""Teaching cells on the demo's skin, where "Keratinocyte" is shown on the epidermis's nuclei."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely

from pathrag.nuclei.table import Flag
from pathrag.nuclei.teaching.model import load_cell_model
from plugin_server.annotations.cell_examples import MOST_PICKED, read_cell_examples
from plugin_server.errors import AccessError, RequestError
from plugin_server.qupath import Addition, write_project
from tests.plugin_server.operations.teach.drawing import GLASS, skin_examples
from tests.qupath_scripts.support import qupath  # noqa: F401

VIEW = 600, 600, 1000, 1800
OWN, SHIPPED = "Keratinocyte", ["Epithelial", "Lymphocyte", "Stromal"]


def drawn(geometry, name, kind="annotation"):
    properties = {"objectType": kind, "classification": {"name": name}}
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def points(xy_px, name):
    return drawn(shapely.MultiPoint(xy_px), name)


def examples_of(summary):
    return {each.name: each.examples for each in summary.classes if each.examples}


def left_out(summary):
    notes = [note for note in summary.coded_notes if note.code == "examples_left_out"]
    return sum(sum(note.facts["counts"].values()) for note in notes)


@pytest.fixture(scope="module")
def shipped(client, demo_slide):
    return client.nuclei(demo_slide, region=VIEW)


@pytest.fixture(scope="module")
def pick(shipped):
    """The centres, in pixels, of some nuclei to which the shipped model gives a class."""
    table, size = shipped.features.nuclei, shipped.features.pixel_size

    def some(name, count=12):
        rows = np.flatnonzero(table.classes == table.names.index(name))
        return size.points_px(table.xy_um[np.random.default_rng(0).permutation(rows)[:count]])

    return some


@pytest.fixture(scope="module")
def teach(client, demo_slide):
    def run(examples, **options):
        return client.teach(demo_slide, examples, cells=True, **{"region": VIEW, **options})

    return run


@pytest.fixture(scope="module")
def taught(teach, pick, tmp_path_factory):
    """The result of teaching one new class of tumour cell, and the model's file."""
    path = tmp_path_factory.mktemp("cells") / "skin.safetensors"
    return teach([points(pick("Epithelial"), OWN)], roles={OWN: "tumour"}, output=path), path


@pytest.fixture(scope="module")
def retyped(client, demo_slide, taught):
    return client.nuclei(demo_slide, region=VIEW, cell_model=taught[1])


def test_a_new_class_takes_the_nuclei_like_it_and_the_shipped_classes_stay(shipped, retyped):
    before, after = (
        np.array(it.features.nuclei.names)[it.features.nuclei.classes] for it in (shipped, retyped)
    )

    assert list(retyped.summary.counts) == [*SHIPPED, OWN, "Unknown"]
    assert np.mean(after[before == "Epithelial"] == OWN) > 0.5
    assert np.mean(after[before == "Stromal"] == "Stromal") > 0.85
    assert retyped.summary.model != shipped.summary.model


def test_the_report_gives_the_shares_that_the_model_then_gives(taught, retyped):
    summary, counts = taught[0].summary, retyped.summary.counts
    shares = {each.name: each.share for each in summary.classes}

    assert shares | {"Unknown": summary.unknown_share} == pytest.approx(
        {name: count / sum(counts.values()) for name, count in counts.items()}, abs=0.03
    )
    assert [each.role for each in summary.classes] == ["epithelium", "immune", "stroma", "tumour"]
    assert [each.score is None for each in summary.classes] == [True, True, True, False]
    assert summary.left_out == "annotations"


def test_its_classes_are_words_and_count_by_their_roles(client, demo_slide, taught, retyped):
    options, counts = {"region": VIEW, "cell_model": taught[1]}, retyped.summary.counts

    [row] = client.measure(demo_slide, **options).summary.rows
    by_name = client.ask(demo_slide, "How many keratinocytes are there?", **options).summary
    by_role = client.ask(demo_slide, "How many tumour cells are there?", **options).summary
    broad = client.ask(demo_slide, "How many epithelial cells are there?", **options).summary
    found = client.find(demo_slide, "keratinocytes", **options).summary

    assert row["own_keratinocyte_nuclei"] == by_name.value == by_role.value == counts[OWN]
    assert found.count == counts[OWN]
    assert row["epithelial_nuclei"] == broad.value == counts[OWN] + counts["Epithelial"]
    assert OWN in client.read("keratinocytes near stroma", cell_model=taught[1]).understood


def test_lymphocytes_in_epithelium_have_a_figure_only_once_lymphocytes_are_taught(
    client, demo_slide, teach, pick, taught
):
    shown = teach([points(pick(name), name) for name in SHIPPED]).summary.model

    for model, has_figure in ("", False), (taught[1], False), (shown, True):
        options = {"region": VIEW, "cell_model": model}
        found = client.find(demo_slide, "IELs", **options).summary
        [row] = client.measure(demo_slide, **options).summary.rows

        assert (found.count is not None) == has_figure != found.is_inconclusive
        assert row["intraepithelial_til_nuclei"] == found.count


@pytest.mark.parametrize("role", ["none", "tumour"])
def test_a_class_that_teaching_could_not_find_has_no_figure(client, demo_slide, teach, pick, role):
    alike = pick("Stromal", 48)
    examples = [points(alike[:8], "Histiocyte"), points(alike[8:], "Stromal")]
    lesson = teach(examples, roles={"Histiocyte": role}).summary
    options = {"region": VIEW, "cell_model": lesson.model}

    ratio = client.ask(demo_slide, "Ratio of histiocytes to stromal cells?", **options).summary
    found = client.find(demo_slide, "histiocytes", **options).summary
    [row] = client.measure(demo_slide, **options).summary.rows
    counts = client.nuclei(demo_slide, **options).summary.counts
    hit = client.find(demo_slide, "epithelium", **options).features[0]["properties"]

    assert "Stromal nuclei" in hit["measurements"]
    assert "Histiocyte nuclei" not in hit["measurements"]
    assert lesson.classes[-1].score < 0.5
    assert any("give it that type's role" in line for line in lesson.report) == (role == "none")
    assert (ratio.value, found.count, found.is_inconclusive) == (None, None, True)
    assert row["own_histiocyte_nuclei"] is row["tumor_cellularity"] is row["tumor_bulk_mm2"] is None
    assert "Histiocyte" not in {*counts, *ratio.measured.counts}
    assert row["nuclei"] == sum(counts.values()) > row["stromal_nuclei"] > 0


@pytest.mark.parametrize("option", ["cell_model", "tissue_model"])
def test_a_follow_up_does_not_fall_back_to_the_default_model(client, demo_slide, taught, option):
    chosen = {option: taught[1] if option == "cell_model" else "colon"}
    first = client.ask(demo_slide, "How many nuclei are there?", region=VIEW, **chosen)

    with pytest.raises(RequestError) as refused:
        client.ask(demo_slide, "And stromal cells?", follow=first)

    assert f"{{{option}}}" in refused.value.remedy
    assert client.ask(demo_slide, "And per mm2?", follow=first, **chosen).summary.value > 0


@pytest.mark.parametrize(
    ("names", "roles", "classes"),
    [
        (["Fibroblasts"], {}, ["Epithelial", "Lymphocyte", "Fibroblasts"]),
        (["stromal"], {}, ["Epithelial", "Lymphocyte", "stromal"]),
        (["Spindle cell"], {"spindle cell": "tumor"}, [*SHIPPED, "Spindle cell"]),
        (["Stroma", "Fibroblast"], {}, [*SHIPPED, "Stroma", "Fibroblast"]),
        (["Fibroblast", "Stromal"], {}, [*SHIPPED, "Fibroblast"]),
        (["CAF"], {}, [*SHIPPED, "CAF"]),
    ],
)
def test_a_class_that_means_a_shipped_one_takes_its_place(teach, pick, names, roles, classes):
    parts = np.array_split(pick("Stromal"), len(names))

    summary = teach(list(map(points, parts, names)), roles=roles).summary

    assert [each.name for each in summary.classes] == classes


def test_points_detections_and_areas_are_examples_and_the_smallest_wins(teach, pick, shipped):
    area = shapely.Point(pick("Epithelial")[0]).buffer(60)
    xy_px = shipped.features.pixel_size.points_px(shipped.features.nuclei.xy_um)
    inside = int(shapely.contains_xy(area, *xy_px.T).sum())
    outside = [it for it in pick("Stromal", 30) if not area.intersects(shapely.Point(it))]
    examples = [
        drawn(area, "Area"),
        drawn(shapely.Point(pick("Epithelial")[0] + 1), "Point"),
        *(drawn(shapely.Point(it).buffer(30), "Cell", "detection") for it in outside[:3]),
        points(outside[3:4], "Point"),
        points(outside[3:4], "Cell"),
        drawn(shapely.LineString(outside[:2]), "Point"),
        points(outside[4:5], "Unknown"),
    ]

    summary = teach(examples).summary

    assert examples_of(summary) == {"Area": inside - 1, "Point": 1, "Cell": 3}
    assert left_out(summary) == 4


def test_of_a_whole_result_only_the_nuclei_that_the_user_changed_are_examples(teach, shipped):
    features = [it for it in shipped.features if "slidequery.flags" not in str(it)]
    assert len(features) > MOST_PICKED
    for feature in features[:5]:
        feature["properties"]["classification"] = {"name": OWN}

    whole, picked = (teach(it).summary for it in (features, features[:20]))

    assert examples_of(whole) == {OWN: 5}
    assert sum(examples_of(picked).values()) == 20


def test_a_suggestion_is_an_example_once_it_has_a_class(teach, taught):
    places = json.loads(json.dumps(list(taught[0].features)))
    assert places
    assert not read_cell_examples(json.dumps(places)).examples
    for place in places:
        place["properties"]["classification"] = {"name": OWN}

    assert examples_of(teach(places).summary) == {OWN: len(places)}


def test_nuclei_like_the_examples_have_a_type_in_unknown_tissue(
    client, demo_slide, taught, retyped, monkeypatch
):
    everywhere = lambda _, xy_um: np.ones(len(xy_um), bool)  # noqa: E731
    monkeypatch.setattr("plugin_server.study.cell_types.in_unknown_tissue", everywhere)

    found = client.nuclei(demo_slide, region=VIEW, cell_model=taught[1])

    table = found.features.nuclei
    counts = table.counts()  # the summary withholds them beside so many Unknown
    assert counts[OWN] == retyped.summary.counts[OWN] > 0
    assert [counts[name] for name in SHIPPED] == [0, 0, 0]
    assert (table.flags & Flag.UNKNOWN_TISSUE > 0).any()


@pytest.mark.parametrize(
    ("examples", "options"),
    [
        ([], {}),
        ([points([GLASS], OWN)], {"region": None}),
        ([points([(99_000, 5)], OWN)], {}),
        ([points([(10, 10)], OWN)], {}),
        ([points([(1000, 1000)], "x" * 101)], {}),
        (None, {"roles": {"Absent": "tumour"}}),
        (None, {"roles": {OWN: "king"}}),
        (None, {"cell_model": "other"}),
        (None, {"encoder": "phikon"}),
    ],
)
def test_what_cannot_be_taught_is_refused(teach, pick, examples, options):
    with pytest.raises(RequestError):
        teach([points(pick("Epithelial"), OWN)] if examples is None else examples, **options)


def test_the_two_kinds_of_model_never_pass_for_each_other(client, demo_slide, taught, tmp_path):
    tissue = tmp_path / "tissue.safetensors"
    client.teach(demo_slide, skin_examples(), output=tissue)
    kept = tissue.read_bytes()

    for wrong in {"cell_model": tissue}, {"tissue_model": taught[1]}:
        with pytest.raises(RequestError):
            client.nuclei(demo_slide, region=VIEW, **wrong)
    with pytest.raises(RequestError):
        taught[0].summary.save(tissue)
    with pytest.raises(RequestError):
        client.teach(demo_slide, skin_examples(), output=taught[1])
    assert tissue.read_bytes() == kept


def test_a_model_is_not_run_on_other_nuclei(client, demo_slide, taught, tmp_path):
    model, own = load_cell_model(taught[1]), tmp_path / "own.geojson"
    old = replace(model, card=model.card.model_copy(update={"nuclei_version": "nuclei-0"}))
    (tmp_path / "old.safetensors").write_bytes(old.to_bytes())
    own.write_text(json.dumps(points([(1000, 1000)], "Tumor")))

    with pytest.raises(RequestError) as raised:
        client.nuclei(demo_slide, cell_model=tmp_path / "old.safetensors")
    with pytest.raises(RequestError):
        client.measure(demo_slide, cell_model=taught[1], nuclei=own)
    assert raised.value.facts["code"] == "other_nuclei"


def test_a_server_keeps_it_under_a_name_and_takes_no_path(
    remote, demo_slide, pick, taught, retyped, tmp_path
):
    examples, options = [points(pick("Epithelial"), OWN)], {"region": VIEW}

    remote.teach(demo_slide, examples, cells=True, roles={OWN: "tumour"}, name="Skin", **options)
    remote.get_cell_model("skin").save(tmp_path / "fetched.safetensors")
    draft = remote.put_cell_model(tmp_path / "fetched.safetensors").model

    for name in "Skin", draft:
        found = remote.nuclei(demo_slide, cell_model=name, **options)
        assert list(found.features) == list(retyped.features)
    assert "Skin" in remote.capabilities().cell_models
    assert "Skin" not in remote.capabilities().tissue_models
    with pytest.raises(AccessError):
        remote.nuclei(demo_slide, cell_model=taught[1])
    with pytest.raises(RequestError):
        remote.put_cell_model(taught[1], "skin")


def test_a_run_goes_on_with_its_own_copy(client, write_slide, tissue, taught, tmp_path):
    first, second = write_slide(tissue, "a.tiff"), write_slide(tissue[::-1].copy(), "b.tiff")
    model, run = tmp_path / "skin.safetensors", tmp_path / "run"
    model.write_bytes(taught[1].read_bytes())
    wanted = [client.nuclei(it, cell_model=model).summary.counts for it in (first, second)]

    client.scan(first.parent, run, find=["keratinocytes"], cell_model=model)
    model.unlink()
    client.scan(second.parent, run, find=["keratinocytes"])

    with (run / "summary.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert wanted[0][OWN] > 0
    assert [int(row["own_keratinocyte_nuclei"]) for row in rows] == [it[OWN] for it in wanted]
    assert [int(row["epithelial_nuclei"]) for row in rows] == [
        it[OWN] + it["Epithelial"] for it in wanted
    ]


def test_the_command_teaches_and_uses_a_model(run_cli, demo_slide, pick, retyped, tmp_path):
    (tmp_path / "clicks.geojson").write_text(json.dumps([points(pick("Epithelial"), OWN)]))
    where = demo_slide, "--region", ",".join(map(str, VIEW))
    options = "--examples", "clicks.geojson", "--role", f"{OWN}=tumour", "-o", "m.safetensors"

    run_cli("teach", *where, "--cells", *options)
    run_cli("nuclei", *where, "--cell-model", "m.safetensors", "-o", "nuclei.geojson")

    features = json.loads((tmp_path / "nuclei.geojson").read_text())["features"]
    names = [it["properties"]["classification"]["name"] for it in features]
    assert names.count(OWN) == retyped.summary.counts[OWN]


@pytest.mark.slow
@pytest.mark.usefixtures("qupath")
def test_a_project_gives_its_points_and_detections(client, demo_slide, pick, tmp_path):
    cells = [drawn(shapely.Point(it).buffer(6), "Stromal", "detection") for it in pick("Stromal")]
    objects = [points(pick("Epithelial"), OWN), *cells]
    for each in objects:  # QuPath reads no class that has a name alone.
        each["properties"]["classification"]["color"] = [200, 0, 0]
    write_project(tmp_path / "lab", [Addition(demo_slide, objects)])

    summary = client.teach(tmp_path / "lab", cells=True).summary

    assert examples_of(summary) == {"Stromal": 12, OWN: 12}
