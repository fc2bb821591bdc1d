"""Programs that were written for the release keep working."""

from pathlib import Path

from tests.release.surface import broken, surface

CHANGED_ON_PURPOSE = [
    # That model knows no pathology, and its answers were wrong. It still answers when it is named.
    "lost: slidequery demo takes --vlm, by default smolvlm",
]


def test_all_that_was_public_still_is():
    released = Path(__file__).with_name("0.1.0") / "surface.txt"
    assert broken(released.read_text("utf-8").splitlines(), surface()) == CHANGED_ON_PURPOSE


def test_a_loss_or_a_new_demand_is_a_break_and_an_addition_is_not():
    released = ["f", "f takes a=", "f requires a"]
    assert broken(released, ["f", "f takes a=", "f takes b=", "g", "g requires c"]) == []
    assert broken(released, ["f", "f requires b"]) == ["lost: f takes a=", "new: f requires b"]
