import numpy as np
import pytest
from PIL import Image

from pathrag.nuclei import Nuclei
from recipes.nuclei import cells
from recipes.nuclei.atlas import MarkedSquare
from recipes.nuclei.dataset import EPITHELIAL, LYMPHOCYTE, MAYBE_NONE, UNTYPED
from recipes.nuclei.look import answered
from recipes.nuclei.weak_labels import typed_by_tissue
from recipes.tissue.kinds import label_of
from recipes.tissue.sources import read_table

RED, VIOLET = (200, 70, 90), (60, 40, 110)


def found(areas_um2, darkness):
    """Nuclei in a row, all of which the teacher takes for lymphocytes."""
    count = len(areas_um2)
    xy_um = np.column_stack([8 + 10 * np.arange(count), np.full(count, 64)])
    columns = xy_um, np.tile([0.05, 0.9, 0.05], (count, 1)), np.full(count, 0.8), areas_um2
    return Nuclei(*map(np.float32, (*columns, np.ones(count), np.zeros(count), darkness)))


def square(kinds, image=None):
    image = image or Image.new("RGB", (256, 256), RED)
    return MarkedSquare("a", kinds, image, np.full((64, 64), label_of(kinds), np.int32))


def test_in_epithelium_only_a_nucleus_unlike_the_others_may_be_a_lymphocyte():
    nuclei = found([25] * 9 + [16], [0.7] * 9 + [1.0])

    assert list(typed_by_tissue(square("carcinoma"), nuclei).classes) == [EPITHELIAL] * 9 + [
        UNTYPED
    ]
    assert set(typed_by_tissue(square("immune"), nuclei).classes) == {LYMPHOCYTE}


def test_red_cells_lose_their_points_and_a_white_cell_among_them_teaches_nothing():
    image = Image.new("RGB", (256, 256), RED)
    image.paste(VIOLET, (8, 120, 24, 136))

    field = typed_by_tissue(square("blood", image), found([25] * 5, [0.7] * 5))

    assert field.xy_px.tolist() == [[16, 128]] and list(field.classes) == [MAYBE_NONE]


def test_an_answer_by_numbers_becomes_points_that_survive_a_file(tmp_path):
    numbered = [(10 * n, 5) for n in range(1, 6)]

    points = answered(["epithelial rest 7,8", "lymphocyte|plasma 2-3", "none 5"], numbered)
    cells.write_cells({"a@1,2,96": points}, tmp_path / "a.txt")

    assert cells.read_cells([tmp_path / "a.txt"]) == {
        "a@1,2,96": {
            "epithelial": [(7, 8), (10, 5), (40, 5)],
            "lymphocyte|plasma": [(20, 5), (30, 5)],
            "none": [(50, 5)],
        }
    }


@pytest.mark.parametrize("lines", [["lymphocyte 1", "plasma 1"], ["plasma 9"], ["lymph 1"]])
def test_a_mistaken_answer_is_refused(lines):
    with pytest.raises(ValueError, match=r"named twice|no kind"):
        answered(lines, [(1, 1)])


def test_no_test_case_has_cell_labels(shared):
    rows = read_table(shared / "data/atlas/cases.csv")
    views = cells.read_cells(cells.LABELS.glob("*.txt"))

    assert len(views) > 100
    assert not {v.split("@")[0] for v in views} & {r["case"] for r in rows if r["split"] == "test"}
