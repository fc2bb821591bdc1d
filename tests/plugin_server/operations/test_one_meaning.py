"""`find`, `ask`, `measure` and JSON give one answer for one phrase, on the demo slide."""

import gc
import json

import pytest
from hypothesis import given, settings

from plugin_server.errors import RequestError
from plugin_server.evaluate.evaluator import Evaluator
from tests.plugin_server.query.phrases import CELLS, STRUCTURES, phrases

quick = settings(derandomize=True, deadline=None, database=None)


def three_counts(client, slide, phrase, shape, **options):
    options = {"assume_tumour": True, **options}
    found = client.find(slide, phrase, shape=shape, **options)
    asked = client.ask(slide, f"How many {phrase}?", vlm="none", **options).summary
    row = client.measure(slide, columns={"n": f"number of {phrase}"}, **options).summary.rows[0]
    assert found.summary.count == asked.value == row["n"]
    return found


@pytest.mark.parametrize("shape", ["box", "outline"])
@settings(quick, max_examples=15)
@given(phrases(CELLS))
def test_nuclei_are_counted_alike_and_the_hits_account_for_them(client, demo_slide, shape, phrase):
    found = three_counts(client, demo_slide, phrase, shape)
    held = sum(each["properties"]["measurements"]["Matching nuclei"] for each in found.features)
    scattered = [note for note in found.summary.notes if "scattered" in note]
    if found.summary.count is None:
        assert found.summary.is_inconclusive
        return
    assert held == found.summary.count or (held < found.summary.count and scattered)


@settings(quick, max_examples=12)
@given(phrases(STRUCTURES))
def test_as_many_structures_are_outlined_as_are_counted(client, demo_slide, phrase):
    found = three_counts(client, demo_slide, phrase, "outline")
    if found.summary.count is None:
        assert found.summary.is_inconclusive
    else:
        assert found.summary.hits == found.summary.count


def test_a_count_that_unknown_tissue_may_hide_is_withheld_everywhere(client, demo_slide):
    phrase = "tumour cells in the stroma and outside the stroma"

    assert three_counts(client, demo_slide, phrase, "box").summary.count is None


@pytest.mark.parametrize(
    "options", [{}, {"region": (700, 800, 900, 1200)}, {"tissue_model": "colon"}]
)
def test_stromal_tils_are_the_same_nuclei_everywhere(client, demo_slide, options):
    options = {**options, "assume_tumour": "tissue_model" not in options}
    found = three_counts(client, demo_slide, "stromal TILs", "box", **options)
    row = client.measure(demo_slide, **options).summary.rows[0]
    usual = row["tumor_stromal_til_nuclei"]
    held = sum(each["properties"]["measurements"]["Matching nuclei"] for each in found.features)
    assert held == usual == found.summary.count


def test_words_are_read_into_a_query_that_runs_as_they_do(remote, demo_slide):
    for text in (
        "lymphocytes around the epithelial nests",
        "What is the density of lymphocytes in fat?",
    ):
        reading = remote.read(text)
        by_words = (remote.find if reading.kind == "find" else remote.ask)(demo_slide, text)
        by_json = remote.run(demo_slide, json.loads(reading.query))
        assert by_json.summary.query == by_words.summary.query == reading.query
        assert [it["geometry"] for it in by_json.features] == [
            it["geometry"] for it in by_words.features
        ]
    assert by_json.summary.question == reading.understood


def test_added_columns_have_one_order_with_a_server_and_without(client, remote, demo_slide):
    columns = dict.fromkeys("edcba", "area of stroma")
    expected = [name + end for name in "abcde" for end in ("", "_low", "_high")]
    for caller in client, remote:
        assert caller.measure(demo_slide, columns=columns).summary.columns[-15:] == expected


def test_the_commands_read_a_query_and_add_a_column(run_cli, demo_slide):
    read = run_cli("read", "number of lymphocytes near stroma")
    table = run_cli("measure", demo_slide, "--json", "--column", f"near={read.stdout.strip()}")
    asked = run_cli("ask", demo_slide, "How many lymphocytes are near stroma?", "--json")
    assert json.loads(table.stdout)["rows"][0]["near"] == json.loads(asked.stdout)["value"] > 0


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"nuclei": "number of lymphocytes"}, "already"),
        ({"n": "number of mitoses"}, '"mitoses"'),
        ({"n": "Is there fat?"}, "one figure"),
        ({"n": "number of lymphocytes and stromal cells"}, "one figure"),
    ],
)
def test_a_column_that_cannot_be_had_is_refused(client, demo_slide, columns, words):
    with pytest.raises(RequestError, match=words):
        client.measure(demo_slide, columns=columns)


def test_a_query_leaves_no_arrays_for_the_cycle_collector(client, demo_slide):
    def evaluators():
        return sum(type(each) is Evaluator for each in gc.get_objects())

    client.measure(demo_slide)
    gc.collect()
    before = evaluators()
    gc.disable()
    try:
        client.measure(demo_slide)
        client.find(
            demo_slide,
            "tumour near lymphocytes in the upper half",
            shape="outline",
            assume_tumour=True,
        )
        assert evaluators() == before
    finally:
        gc.enable()
