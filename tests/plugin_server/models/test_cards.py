"""A model's card alone says what its classes mean."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from pathrag.tissue import SHIPPED_MODELS
from plugin_server.core.classes import ClassCard, Role
from plugin_server.core.settings import load_settings
from plugin_server.errors import RequestError
from plugin_server.models.registry import open_nuclei_model, open_tissue_model, shipped_tissue_model

CARTILAGE = {"role": "bone", "colour": [1, 2, 3], "synonyms": ["chondroid matrix"]}


def with_a_further_class(path, facts):
    """The default model with one more class, Cartilage, which takes the place of its stroma."""
    with safe_open(SHIPPED_MODELS["default"], "numpy") as file:
        metadata = file.metadata()
    arrays, card = load_file(SHIPPED_MODELS["default"]), json.loads(metadata["card"])
    stroma = 2 + card["classes"].index("Stroma")
    for name, array in arrays.items():
        if ".output" in name:
            arrays[name] = np.concatenate([array, array[[stroma]]])
        if ".output_bias" in name:
            arrays[name][stroma] = -50
    card["classes"].append("Cartilage")
    save_file(arrays, path, metadata | {"card": json.dumps(card), "model_card": json.dumps(facts)})
    return path


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_each_shipped_class_has_a_role_and_a_colour_of_its_own(name):
    card = shipped_tissue_model(name).card

    assert all(each.role for each in card.classes)
    assert len(set(card.colours.values())) == len(card.classes)
    assert card.licence and card.precision and not card.taught


def test_the_roles_of_the_nuclei():
    roles = [each.role for each in open_nuclei_model().card.classes]

    assert roles == [Role.EPITHELIUM, Role.IMMUNE, Role.STROMA]


def test_a_file_states_its_own_card(tmp_path):
    path = with_a_further_class(
        tmp_path / "joint.safetensors", {"classes": {"Cartilage": CARTILAGE}}
    )

    card = open_tissue_model(str(path), load_settings(), trusted=True).card

    shipped = shipped_tissue_model().card.classes
    assert card.classes[:-1] == tuple(replace(each, often_missed=False) for each in shipped)
    assert card.classes[-1] == ClassCard("Cartilage", Role.BONE, (1, 2, 3), ("chondroid matrix",))


def test_the_map_has_the_colours_and_caveats_of_the_card(client, demo_slide, tmp_path):
    facts = {"classes": {"Cartilage": CARTILAGE}, "caveats": ["For joints only."]}
    path = with_a_further_class(tmp_path / "joint.safetensors", facts)

    result = client.tissue(demo_slide, tissue_model=path)

    drawn = [feature["properties"]["classification"] for feature in result.features]
    assert {"name": "Cartilage", "color": [1, 2, 3]} in drawn
    assert "For joints only." in result.summary.notes


def test_a_class_to_ignore_is_not_tissue(client, demo_slide, tmp_path):
    facts = {"classes": {"Cartilage": {"role": "ignore"}}}
    path = with_a_further_class(tmp_path / "joint.safetensors", facts)

    summary = client.tissue(demo_slide, tissue_model=path).summary

    areas = summary.areas_mm2
    assert areas["Cartilage"] > 0.05
    assert summary.tissue_mm2 == pytest.approx(
        sum(areas.values()) - areas["Cartilage"] - areas["Artefact"]
    )


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"classes": {"Cartilage": {"role": "hero"}}}, "role"),
        ({"classes": {"Cartilage": {"colour": [0, 0, 300]}}}, "colour"),
        ({"classes": {"Cartlage": {}}}, "Cartlage"),
        ({"classes": {"Cartilage": "bone"}}, "not valid"),
        (["bone"], "not valid"),
    ],
)
def test_a_faulty_card_is_refused(tmp_path, facts, words):
    path = with_a_further_class(tmp_path / "joint.safetensors", facts)

    with pytest.raises(RequestError, match=f"{words}.*Correct model_card"):
        open_tissue_model(str(path), load_settings(), trusted=True)


def test_a_card_alone_adds_a_class_that_find_ask_and_measure_know(client, demo_slide, tmp_path):
    facts = {"classes": {"Cartilage": {"synonyms": ["joint lining"]}}}
    model = {"tissue_model": with_a_further_class(tmp_path / "joint.safetensors", facts)}

    found = client.find(demo_slide, "joint lining", shape="outline", **model).features
    asked = client.ask(demo_slide, "What is the area of the joint lining?", **model).summary
    counted = client.ask(demo_slide, "Lymphocytes per mm2 of cartilage?", **model).summary
    [row] = client.measure(demo_slide, **model).summary.rows

    assert {each["properties"]["classification"]["name"] for each in found} == {"Cartilage"}
    outlined_mm2 = sum(each["properties"]["measurements"]["Area µm^2"] for each in found) / 1e6
    assert outlined_mm2 == pytest.approx(asked.value, rel=0.05)
    assert asked.value == pytest.approx(row["cartilage_mm2"])
    assert counted.value == pytest.approx(row["lymphocyte_in_cartilage_per_mm2"])
