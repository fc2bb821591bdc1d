"""A note's code and facts reach programs by every way in."""

import json

from docs.reference import attribute_docstrings
from plugin_server.api.find import FindSummary
from plugin_server.core import notes
from plugin_server.core.notes import Code, Note

REGION = 900, 700, 200, 200


def facts_of(summary):
    """By code, for a summary in JSON."""
    assert summary["notes"] == [note["text"] for note in summary["coded_notes"]]
    return {note["code"]: note["facts"] for note in summary["coded_notes"]}


def test_a_server_sends_codes_and_facts(client, remote, demo_slide):
    options = {"region": REGION, "mpp": 0.25, "assume_tumour": True}
    found = remote.find(demo_slide, "tumour", **options)
    facts = facts_of(found.geojson()["slidequery"])

    assert facts["tumour_assumed"] == {}
    assert facts["given_scale"] == {"mpp": 0.25, "stated_mpp": 0.499}
    assert found.summary == client.find(demo_slide, "tumour", **options).summary


def test_connect_sends_facts_as_plain_json(http_server, post):
    _, (summary,) = post(http_server, "Read", {"text": "inflammation"})
    (note,) = summary["codedNotes"]

    assert (note["code"], note["facts"]) == ("stand_in", {"word": "inflammation"})


def test_an_answer_has_a_code_for_each_note_in_its_text(remote, demo_slide):
    said = remote.ask(
        demo_slide, "Is there tumour?", region=REGION, patches=9, vlm="none", assume_tumour=True
    ).summary
    facts = facts_of(said.model_dump(mode="json"))

    assert facts["patches"] == {"patches": len(said.evidence), "wanted": 9}
    assert said.answer.endswith("\n".join(said.notes))


def test_measure_keeps_several_notes_with_one_code(remote, demo_slide):
    columns = {"a": "number of inflammatory cells", "b": "area of nerves"}
    notes = remote.measure(demo_slide, region=REGION, columns=columns).summary.coded_notes
    words = {note.facts["word"] for note in notes if note.code == "stand_in"}

    assert words == {"inflammatory cells", "nerves"}


def test_a_run_keeps_codes_and_facts(client, blank_slide, tmp_path):
    client.scan(blank_slide, tmp_path / "run", find="stroma")
    stored = [json.loads(path.read_text("utf-8")) for path in tmp_path.glob("run/results/*/*.json")]
    ((result,),) = [each["queries"].values() for each in stored if "queries" in each]

    assert facts_of(result["summary"]) == {"no_tissue": {}}


def test_notes_of_other_releases_are_read():
    about = {"expression": "", "grounder": "cells", "model": ""}
    older = FindSummary(**about, notes=["Old."])
    newer = FindSummary(**about, coded_notes=[{"text": "New.", "code": "new"}] * 2)

    assert (older.notes, older.coded_notes) == (["Old."], [])
    assert (newer.notes, newer.coded_notes) == (["New."], [Note("New.", "new")])


def test_every_code_has_its_meaning():
    assert set(Code.__members__) - attribute_docstrings(notes).keys() == set()
