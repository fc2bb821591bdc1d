import json
import pickle
from fractions import Fraction

import numpy as np
import pytest

from pathrag import PathRagError, Reply
from pathrag.evaluation.datasets import read_examples
from pathrag.evaluation.journal import Journal
from pathrag.evaluation.report import report
from pathrag.evaluation.run import PAPER_TABLES, Evaluation, read_variant
from pathrag.evaluation.scores import normalise, paired_bootstrap, score
from tests.pathrag.evaluation import sets
from tests.pathrag.scenes import Scripted, nuclei_at

RANDOM = np.random.default_rng(0)
IMAGES = [RANDOM.integers(0, 256, (side, 90, 3), np.uint8) for side in (90, 30)]
SETTINGS = {"vlm": "scripted"}


def detect(rgb, mpp):
    """Nuclei in the tall image, and none in the flat one."""
    return nuclei_at(np.linspace((1, 1), (40, 40), 20 if len(rgb) > 30 else 0), 0)


def run(examples, path, vlm, variants=PAPER_TABLES, reasoner=None):
    journal = Journal(path, SETTINGS)
    evaluation = Evaluation(
        variants=dict(map(read_variant, variants)), detect=detect, vlm=vlm, reasoner=reasoner
    )
    failures = evaluation.run(examples, journal, lambda *_: None)
    return report(examples, variants, journal), failures


@pytest.fixture
def examples(tmp_path):
    return read_examples(sets.write_arch_open(tmp_path, IMAGES))


def test_repeating_an_answer_raises_its_recall():
    assert score("big cells", "big cells invade") == pytest.approx((2 / 3, 1, 0.8))
    assert score("big cells " * 4, "big cells invade").recall == pytest.approx(8 / 9)
    assert normalise("The two aren't well-formed; theyre 2.5 mm.") == (
        "2 aren't well formed they're 2.5 mm"
    )


def test_the_bootstrap_interval_is_near_the_normal_one():
    differences = np.random.default_rng(1).normal(3, 10, 400)
    mean, low, high = paired_bootstrap(differences)
    margin = 1.96 * differences.std() / 20
    assert (low, high) == pytest.approx((mean - margin, mean + margin), abs=0.06)


@pytest.mark.parametrize("write", [sets.write_pathvqa, sets.write_parquet, sets.write_arch_open])
def test_each_layout_gives_its_open_questions(tmp_path, write):
    found = read_examples(write(tmp_path, IMAGES))
    assert [(e.question, e.reference, e.pixels().shape) for e in found] == [
        (sets.QUESTION, sets.REFERENCE, rgb.shape) for rgb in IMAGES
    ]
    assert len({example.image for example in found}) == 2


def test_a_pickle_may_hold_only_plain_data(tmp_path):
    (tmp_path / "test_qa.pkl").write_bytes(pickle.dumps([Fraction(1, 2)]))
    with pytest.raises(PathRagError, match="only plain data"):
        read_examples(tmp_path / "test_qa.pkl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "Cannot read"),
        ("[]", "no open-ended question"),
        ('{"0": {}}', "not a list"),
        ('[{"uuid": "x", "Answer_1": "b"}]', "no field 'Question_1'"),
        ('[{"caption": ""}]', "no field 'uuid'"),
        ('[{"uuid": "x", "Question_1": "a", "Answer_1": "b"}]', "no image x .* --images"),
    ],
)
def test_a_broken_set(tmp_path, text, message):
    (tmp_path / "set.json").write_text(text)
    with pytest.raises(PathRagError, match=message):
        read_examples(tmp_path / "set.json")


def test_the_tables(examples, tmp_path):
    vlm = Scripted(Reply("eosin", truncated=True))
    tables, failures = run(examples, tmp_path / "run", vlm, reasoner=Scripted("pink eosin"))
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in tables.splitlines()]
    assert failures == []
    assert "2 of 2 questions (1 Other, 1 H&E)" in tables
    assert ["answer:none", *["14.3"] * 3, *["100.0"] * 3, *["1.0"] * 3] in rows
    assert [
        "concatenate:grid:3",
        "14.3",
        "40.0",
        "27.1",
        *["100.0"] * 3,
        "1.0",
        "4.0",
        "2.5",
    ] in rows
    assert ["answer:grid:3", *["14.3"] * 3, "100.0", "50.0", "75.0", "1.0", "2.0", "1.5"] in rows
    assert [
        "concatenate:grid:3",
        "answer:none",
        "+25.7 [+25.7, +25.7]",
        "+12.9 [+0.0, +25.7]",
    ] in rows
    assert ["answer:grid:3", "answer:random:3"] in [row[:2] for row in rows]
    seen = [(prompt.text, prompt.image.tobytes()) for prompt in vlm.prompts]
    assert len(seen) == len(set(seen))


def test_a_run_resumes_after_a_failure_and_a_torn_line(examples, tmp_path):
    path, variants = tmp_path / "run", ["answer:none"]
    tables, failures = run(examples, path, Scripted("eosin", Reply(failure="Down.")), variants)
    assert "1 of 2 questions" in tables
    assert failures == ["No full reply on [overview]: Down."]
    path.write_bytes(path.read_bytes() + b'{"variant": "ans')

    vlm = Scripted("tissue")
    assert "2 of 2 questions" in run(examples, path, vlm, variants)[0]
    assert len(vlm.prompts) == 1
    lines = list(map(json.loads, path.read_text().splitlines()))
    assert [line.get("prediction") for line in lines] == [None, "eosin", "tissue"]
    with pytest.raises(PathRagError, match="made with vlm 'scripted', not 'other'"):
        Journal(path, {"vlm": "other"})


def test_a_model_that_always_fails_ends_the_run(tmp_path):
    many = read_examples(sets.write_arch_open(tmp_path, IMAGES * 4))
    with pytest.raises(PathRagError, match=r"Down\. Finished answers are kept"):
        run(many, tmp_path / "run", Scripted(Reply(failure="Down.")), ["answer:none"])


def test_some_other_file_is_not_written_over(tmp_path):
    (tmp_path / "run").write_text("notes")
    with pytest.raises(PathRagError, match="not a run"):
        Journal(tmp_path / "run", SETTINGS)


@pytest.mark.parametrize("text", ["answer", "answer:grid:x", "vote:grid", "answer:grid:10"])
def test_a_wrong_variant(text):
    with pytest.raises(PathRagError):
        read_variant(text)
