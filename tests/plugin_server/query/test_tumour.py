"""With nothing to say what the tumour is, no listed wording is measured as tumour."""

from plugin_server.query import WordingError
from plugin_server.query import nodes as q
from plugin_server.query.tumour import about_epithelium, tumour_needed
from tests.plugin_server.query.test_wordings import READERS, ROWS
from tests.plugin_server.query.vocabularies import DEFAULT, UNSTATED


def test_each_wording_for_tumour_is_refused_with_the_same_about_epithelium():
    without_offer, refused = [], 0
    for name, text, _ in ROWS:
        read = READERS[name]
        try:
            assert not tumour_needed(read(text, UNSTATED).measured), text
        except WordingError as error:
            offer, code = error.facts["offer"], error.facts["code"]
            offered = read(offer, UNSTATED).query if offer and code != "mistyped" else None
            if code != "no_tumour":
                continue
            refused += 1
            asked = read(text, DEFAULT).query if offer else None
            without_offer += [] if offer else [text]
            if isinstance(asked, q.Find):
                assert offered == about_epithelium(asked)
            elif isinstance(asked, q.Measure):
                assert offered.quantities == about_epithelium(asked).quantities
    assert refused > 300
    assert without_offer == [
        "What percentage of the epithelium is tumour?",
        "What percentage of epithelial cells are tumour cells?",
    ]
