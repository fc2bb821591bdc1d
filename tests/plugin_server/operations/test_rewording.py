"""A configured language model may reword what the reader does not know, and nothing more."""

import json

import pytest

import plugin_server
from plugin_server.errors import RequestError
from tests.plugin_server.models.fake_endpoint import FakeEndpoint

FAT = {"kind": "tissue", "role": "fat"}


def count_near_fat(um):
    nuclei = {"kind": "nuclei", "inside": {"kind": "within", "of": FAT, "to_um": um}}
    return json.dumps({"kind": "measure", "quantities": [{"kind": "count", "of": nuclei}]})


@pytest.fixture(scope="module")
def model():
    endpoint = FakeEndpoint()
    yield endpoint
    endpoint.close()


@pytest.fixture(scope="module")
def helped(model, engine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLIDEQUERY_KNOWLEDGE_LLM", model.url)
        patch.setenv("SLIDEQUERY_CACHE", str(engine.settings.cache))
        with plugin_server.connect() as client:
            yield client


def test_the_model_gives_the_query_and_the_slide_gives_the_number(model, helped, demo_slide):
    model.script = lambda _: f"There are 7777. {count_near_fat(30)}"
    asked = helped.ask(demo_slide, "How many nuclei hug fat by 30 µm?", vlm="none").summary
    plain = helped.ask(demo_slide, "How many nuclei are within 30 µm of fat?", vlm="none").summary
    assert (asked.query, asked.value) == (plain.query, plain.value)
    assert "A language model" in asked.answer
    assert "within 30 µm of fat" in asked.answer
    assert "7777" not in asked.answer


@pytest.mark.parametrize(
    "reply",
    [
        "null",
        "There are 7777.",
        count_near_fat(37),
        json.dumps({"kind": "measure", "quantities": [{"kind": "count", "of": FAT}]}),
        json.dumps({"kind": "open", "text": "Guess the number."}),
    ],
    ids=["declined", "no query", "its own number", "against the schema", "left to a model"],
)
def test_the_refusal_stands_unless_the_reply_is_a_faithful_query(model, helped, reply):
    model.script, before = lambda _: reply, len(model.requests)
    with pytest.raises(RequestError) as refused:
        helped.read("How many nuclei hug fat by 30 µm?")
    assert "hug" in refused.value.facts["words"]
    assert len(model.requests) == before + 1


def test_what_is_known_to_be_unmeasured_goes_to_no_model(model, helped):
    before = len(model.requests)
    with pytest.raises(RequestError, match="mitoses"):
        helped.read("How many mitoses are there?")
    assert len(model.requests) == before
