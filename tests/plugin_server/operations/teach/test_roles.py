"""Teaching states the role of each class, takes the user's, and stores it."""

import json
from dataclasses import replace

import pytest
import shapely

from pathrag.tissue import load_tissue_model
from plugin_server.core import classes
from plugin_server.core.settings import load_settings
from plugin_server.errors import RequestError, WordingError
from plugin_server.models.registry import open_tissue_model

BOXES = (1150, 780, 1280, 900), (900, 1000, 1020, 1120)
REGION = 900, 700, 512, 512


def examples(*names):
    return [
        {
            "type": "Feature",
            "geometry": shapely.box(*box).__geo_interface__,
            "properties": {"classification": {"name": name}},
        }
        for name, box in zip(names, BOXES, strict=True)
    ]


def stored_roles(path):
    card = open_tissue_model(str(path), load_settings(), True).card
    return {each.name: each.role for each in card.classes}


@pytest.fixture
def taught(remote, demo_slide, tmp_path):
    def teach(*names, **roles):
        path = tmp_path / "model.safetensors"
        drawn = examples(*names)
        summary = remote.teach(demo_slide, drawn, output=path, region=REGION, **roles).summary
        assert {it.name: it.role or None for it in summary.classes} == stored_roles(path)
        return summary, path

    return teach


def test_an_unclear_name_gets_no_role_and_the_report_says_so(taught, remote, demo_slide):
    summary, path = taught("Lesion", "Tumor: Stroma")

    assert stored_roles(path) == {"Lesion": None, "Tumor: Stroma": "stroma"}
    assert "Roles: Lesion = none; Tumor: Stroma = stroma." in summary.report
    with pytest.raises(WordingError) as caught:
        remote.find(demo_slide, "tumour", tissue_model=summary.model)
    assert caught.value.facts["code"] == "no_tumour"


def test_a_stated_role_outranks_the_name(taught, remote, demo_slide):
    summary, path = taught("Lesion", "Stroma", roles={"lesion": "Tumor", "Stroma": "none"})
    (row,) = remote.measure(demo_slide, region=REGION, tissue_model=summary.model).summary.rows
    area = remote.ask(demo_slide, "How much tumour?", region=REGION, tissue_model=summary.model)

    assert stored_roles(path) == {"Lesion": "tumour", "Stroma": None}
    assert area.summary.value == pytest.approx(row["lesion_mm2"]) and row["lesion_mm2"] > 0
    assert row["tumor_stroma_ratio"] is None


def test_a_later_table_of_names_changes_only_a_model_without_roles(taught, monkeypatch):
    _, path = taught("Lesion", "Stroma")
    model, older = load_tissue_model(path), path.with_name("older.safetensors")
    card = model.card.model_copy(update={"roles": None})
    older.write_bytes(replace(model, card=card).to_bytes())
    monkeypatch.setattr(classes, "_roles", lambda: {"lesion": classes.Role.TUMOUR})

    assert stored_roles(path) == {"Lesion": None, "Stroma": "stroma"}
    assert stored_roles(older) == {"Lesion": "tumour", "Stroma": None}


@pytest.mark.parametrize(
    ("roles", "code"), [({"Lesion": "bad"}, "unknown_role"), ({"Other": "fat"}, "unknown_class")]
)
def test_a_wrong_role_or_class_is_refused(taught, roles, code):
    with pytest.raises(RequestError) as caught:
        taught("Lesion", "Stroma", roles=roles)
    assert caught.value.facts["code"] == code


def test_the_command_takes_a_role_for_each_class(run_cli, demo_slide, tmp_path):
    (tmp_path / "drawn.geojson").write_text(json.dumps(examples("Ki=67", "Stroma")))
    teach = "teach", demo_slide, "--examples", "drawn.geojson", "-o", "m.safetensors"

    assert run_cli(*teach, "--role", "tumour").returncode
    assert not run_cli(*teach, "--role", "Ki=67=in situ", "--role", "Stroma=ignore").returncode
    assert stored_roles(tmp_path / "m.safetensors") == {"Ki=67": "in_situ", "Stroma": "ignore"}
    said = run_cli("tissue", demo_slide, "--tissue-model", "m.safetensors", "-o", "map.geojson")
    assert "Stroma, which is not tissue" in said.stdout + said.stderr
