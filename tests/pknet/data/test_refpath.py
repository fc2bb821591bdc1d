import json

import pytest
import torch

from pknet import DataError
from pknet.data.refpath import read_refpath

GOOD = {"image": "refpath_image/a.png", "bbox": [10, 20, 50, 60], "expression": ["[A nest]"]}


def test_json_lines(write_lines):
    more = {"expression": "stroma", "bbox": None, "knowledge": ["k"], "mpp": 0.3}

    first, second = read_refpath(write_lines(GOOD, "", GOOD | more, name="testB.jsonl"))

    assert (first.expression, first.box, first.knowledge) == ("A nest", (10, 20, 50, 60), None)
    assert (first.magnification, first.picture.open().size) == (20, (200, 100))
    assert (second.box, second.knowledge, second.picture.mpp) == (None, ("k",), 0.3)


def test_the_authors_lists_have_widths_and_foreign_paths(write_lines, tmp_path):
    record = "/data/someone/a.png", "", [10, 20, 40, 40], "A nest", [], ["nest - round", "", ""]
    torch.save([record], tmp_path / "refpath_testA.pth")

    (sample,) = read_refpath(tmp_path / "refpath_testA.pth")

    assert (sample.box, sample.magnification) == ((10, 20, 50, 60), 40)
    assert sample.knowledge == ("nest - round", "", "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(write_lines, tmp_path, encoding):
    line = json.dumps(GOOD | {"image": "x\\a.png", "expression": "7 µm"}, ensure_ascii=False)
    (tmp_path / "w.jsonl").write_bytes(f"{line}\r\n{line}\r\n".encode(encoding))

    assert [sample.expression for sample in read_refpath(tmp_path / "w.jsonl")] == ["7 µm"] * 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"image": "a.png", "bbox": [1, 2', "not JSON"),
        ("[1, 2]", "no 'image'"),
        ({"image": "a.png", "expression": "x"}, "no 'bbox'"),
        (GOOD | {"bbox": [1, 2, 3]}, "four numbers"),
        (GOOD | {"bbox": [1, 2, "30", 40]}, "four numbers"),
        (GOOD | {"bbox": [1, 2, float("nan"), 40]}, "four numbers"),
        (GOOD | {"bbox": [50, 50, 20, 20]}, "no area"),
        (GOOD | {"bbox": [0.1, 0.1, 0.5, 0.5]}, "shares"),
        (GOOD | {"bbox": [10, 10, 50, 150]}, "200 × 100"),
        (GOOD | {"expression": []}, "expression"),
        (GOOD | {"knowledge": [1]}, "knowledge"),
        (GOOD | {"mpp": 0}, "mpp"),
        (GOOD | {"image": "b.png"}, "`images`"),
        (GOOD | {"image": "train.jsonl"}, "cannot be read"),
    ],
)
def test_a_malformed_line_is_named(write_lines, line, reason):
    with pytest.raises(DataError, match=f"train.jsonl, line 2: .*{reason}"):
        read_refpath(write_lines(GOOD, line))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ([("a.png", 1)], "record 1"),
        ({"model": 1}, "checkpoint"),
        ([print], "never run"),
        ([], "no "),
    ],
)
def test_a_malformed_list_is_named(tmp_path, content, reason):
    torch.save(content, tmp_path / "a.pth")

    with pytest.raises(DataError, match=reason):
        read_refpath(tmp_path / "a.pth")
