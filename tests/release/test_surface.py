"""Programs that were written for the release keep working."""

from pathlib import Path

from tests.release.surface import broken, surface

REMOVED_ON_PURPOSE = {
    "pknet.knowledge.ExpressionError",
    "pknet.knowledge.UnmeasurableError",
    "pknet.knowledge.cell_type_of",
    "pknet.knowledge.classes_named",
    "pknet.knowledge.describe",
    "pknet.knowledge.read_expression",
    "pknet.knowledge.read_topic",
    "pknet.knowledge.short_name",
}
"""Each has its step in CHANGELOG.md."""


def test_all_that_was_public_still_is():
    released = Path(__file__).with_name("0.2.0") / "surface.txt"
    facts = broken(released.read_text("utf-8").splitlines(), surface())
    assert {fact.split()[1] for fact in facts} == REMOVED_ON_PURPOSE


def test_a_loss_or_a_new_demand_is_a_break_and_an_addition_is_not():
    released = ["f", "f takes a=", "f requires a"]
    assert broken(released, ["f", "f takes a=", "f takes b=", "g", "g requires c"]) == []
    assert broken(released, ["f", "f requires b"]) == ["lost: f takes a=", "new: f requires b"]
