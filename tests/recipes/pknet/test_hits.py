from dataclasses import replace

import numpy as np
import pytest
import shapely

from recipes.pknet.fields import Field
from recipes.pknet.hits import Hit, read_hits, sampled, with_verdicts, write_hits
from recipes.pknet.subjects import subjects
from recipes.pknet.truth import SURE, truths
from recipes.tissue.kinds import label_of
from recipes.tissue.sources import read_table, square_of

OUTLINE = shapely.Polygon([(10, 20), (30.5, 20), (30, 40), (10, 40)])


def hit(subject="vessel", verdict="", case="a", outline=OUTLINE):
    return Hit(f"{case}@1,1,512", subject, outline, verdict)


def truth_of(*hits, kinds="muscle"):
    labels = np.full((64, 64), label_of(kinds), np.int32)
    field = Field("a", "a@1,1,512", np.zeros((1, 64, 64, 64), np.uint8), labels, hits=hits)
    return dict(zip(subjects(), truths([field])[0], strict=True))


def test_hits_are_read_as_they_were_written(tmp_path):
    hits = [hit(verdict="right"), hit("nerve", "unsure")]

    write_hits(hits, tmp_path / "hits.csv")

    assert read_hits(tmp_path / "hits.csv") == hits


def test_a_hit_without_a_verdict_is_named_by_its_line(tmp_path):
    write_hits([hit(verdict="wrong"), hit()], tmp_path / "hits.csv")

    with pytest.raises(ValueError, match="line 3"):
        read_hits(tmp_path / "hits.csv")


def test_the_verdicts_are_on_known_subjects_and_on_no_test_case(shared):
    cases = read_table(shared / "data/atlas/cases.csv")
    hits = read_hits()

    assert {each.subject for each in hits} <= subjects().keys()
    assert all(each.outline.is_valid for each in hits)
    assert not {square_of(each.view)[0] for each in hits} & {
        row["case"] for row in cases if row["split"] == "test"
    }


def test_a_verdict_carries_over_only_to_the_same_place_and_subject():
    shifted = (shapely.affinity.translate(OUTLINE, by) for by in (3, 12))
    new = [*(hit(outline=each) for each in shifted), hit("nerve"), hit(case="b")]

    verdicts = [each.verdict for each in with_verdicts(new, [hit(verdict="wrong")])]

    assert verdicts == ["wrong", "", "", ""]


def test_one_case_does_not_fill_the_sample():
    hits = [*(replace(hit(), confidence=n) for n in range(500)), hit(case="b"), hit("nerve")]

    sample = sampled(hits, 20)

    assert len(sample) == 10 and {*hits[-2:]} < {*sample}
    assert len(sampled(hits, 5)) == 6


def test_a_right_hit_is_the_wider_subject_too_and_a_wrong_one_no_narrower():
    right, wrong = truth_of(hit("artery", "right")), truth_of(hit("vessel", "wrong"))

    assert right["artery"][30, 20] == right["vessel"][30, 20] == SURE
    assert right["vein"][30, 20] < 0 and right["artery"][20, 35] < 0
    assert wrong["vessel"][30, 20] == wrong["artery"][30, 20] == -SURE
    assert wrong["smooth muscle"][30, 20] > -SURE


def test_an_unsure_hit_teaches_nothing():
    assert truth_of(hit("nerve", "unsure"))["nerve"][30, 20] == 0


def test_a_right_hit_takes_in_no_tissue_that_cannot_be_its_subject():
    assert truth_of(hit("nerve", "right"), kinds="fat")["nerve"][30, 20] == 0
