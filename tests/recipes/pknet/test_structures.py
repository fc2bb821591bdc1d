import pytest

from recipes.pknet.structures import LABELS, Structure, read_structures
from recipes.tissue.sources import Sources


def test_expressions_belong_to_the_box_above_them(tmp_path):
    text = "view a@1,2,512\nnerve: 1,2,3,4\n  wavy: pale\nvessel: 0,0,9,9 5,5,8,8\nfat: absent\n"
    (path := tmp_path / "a.txt").write_text(text)

    assert read_structures([path])["a@1,2,512"] == [
        Structure("nerve", (1, 2, 3, 4), ["wavy: pale"]),
        Structure("vessel", (0, 0, 9, 9)),
        Structure("vessel", (5, 5, 8, 8)),
        Structure("fat", None),
    ]


@pytest.mark.parametrize("line", ["nerve: 3,2,1,4", "nerve: 1,2,3", "nerve", "nerve: 0,0,5,1001"])
def test_a_faulty_line_is_named(line, tmp_path):
    (path := tmp_path / "a.txt").write_text(f"view a@1,2,512\n{line}\n")

    with pytest.raises(ValueError, match="line 2"):
        read_structures([path])


def test_every_labelled_view_is_of_a_training_case(shared):
    cases = {view.split("@")[0] for view in read_structures(LABELS.glob("*.txt"))}

    assert cases <= Sources(shared / "data", shared).cases.keys()
