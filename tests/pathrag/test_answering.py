import pytest

from pathrag import Focus, Method, PathRagError, Reply, answer
from pathrag.answering import Earlier
from pathrag.disagreement import spoken_disagreement
from pathrag.prompts import Turn
from pathrag.stain import Stain
from tests.pathrag.scenes import Scripted, nuclei_at, scene_of, three_clusters

QUESTION = "Is there inflammation?"


def streamed(scene=None, **options):
    pieces = []
    found = answer(scene or three_clusters(), QUESTION, on_text=pieces.append, **options)
    assert "".join(pieces) == found.text
    return found, pieces


def test_views_then_reasoning_with_measurements_first():
    vlm = Scripted(" Yes.\n", "No.", "Yes, dense.", "No.", name="seer")
    reasoner = Scripted("\nPresent in [2], as in patch 7. ", name="thinker", medical=True)
    found, pieces = streamed(vlm=vlm, reasoner=reasoner)

    assert found.text.startswith("Measured: 1,000 nuclei in 2 mm² of tissue (500 per mm²): 600")
    assert (found.model, found.reasoner, found.overview) == ("seer", "thinker", "Yes.")
    assert found.conclusion == "Present in [2], as in patch 7."
    assert "P" in pieces
    assert (
        "thinker (a medical model; its text is unverified), reading what seer (a general"
        in found.text
    )
    assert [(p.said, p.cited) for p in found.patches] == [
        ("No.", False),
        ("Yes, dense.", True),
        ("No.", False),
    ]
    assert "yes in [overview], [2]; no in [1], [3]" in found.text
    assert "mostly Epithelial in [1]; mostly Lymphocyte in [2]" in found.text
    assert "cites [7], which it was never given" in found.text
    assert all(p.image is not None and QUESTION in p.text for p in vlm.prompts)
    (prompt,) = reasoner.prompts
    assert prompt.image is None
    assert "Measured in the whole region: 1,000 nuclei" in prompt.text
    assert "[2] (measured: 300 nuclei: 300 Lymphocyte (100%)) Yes, dense." in prompt.text


def test_descriptions_are_made_without_the_question():
    vlm = Scripted("Pink.")
    streamed(vlm=vlm, method=Method.named(mode="description"))
    assert [QUESTION in prompt.text for prompt in vlm.prompts] == [False] * 4 + [True]


def test_concatenation_asks_no_reasoner():
    reasoner = Scripted("Never.")
    found, _ = streamed(
        vlm=Scripted("a", "b c", "d", "e"),
        reasoner=reasoner,
        method=Method.named(mode="concatenate"),
    )
    assert (found.conclusion, found.reasoner, reasoner.prompts) == ("a b c d e", None, [])
    assert "unverified):\n[overview] a\n\n[1] b c" in found.text


def test_the_paper_preset_gives_the_models_no_measurements():
    vlm = Scripted("Two.")
    found = answer(three_clusters(), "How many cells?", vlm=vlm, method=Method.named("paper"))
    assert found.conclusion == "Two."
    assert [prompt.text for prompt in vlm.prompts[:4]] == ["How many cells?"] * 4
    assert "measured" not in vlm.prompts[4].text.lower()


def test_with_no_model_it_says_so_and_still_gives_evidence():
    found, _ = streamed()
    assert "needs a vision-language model" in found.text
    assert (found.model, found.basis, len(found.patches)) == (None, "none", 3)


@pytest.mark.parametrize("stain", [Stain.IMMUNOSTAIN, Stain.FLUORESCENCE, Stain.OTHER])
def test_other_images_get_one_view_and_no_cell_types(stain):
    vlm = Scripted("Brown.")
    found, _ = streamed(three_clusters(stain=stain), vlm=vlm)
    assert (found.measured.counts, found.patches, found.conclusion) == ({}, (), "Brown.")
    assert len(vlm.prompts) == 1
    assert found.text.startswith(stain.warning)
    assert not any(word in found.text.lower() for word in ("epithel", "lymphocyte", "stromal"))


def test_no_model_is_asked_about_bare_glass():
    vlm = Scripted("Carcinoma.")
    found, _ = streamed(scene_of(nuclei_at([], 0), stain=Stain.BLANK, tissue_mm2=0.0), vlm=vlm)
    assert found.text.startswith("No tissue")
    assert vlm.prompts == []


def test_without_a_pixel_size_no_size_is_reported():
    scene = three_clusters(calibrated=False, tissue_mm2=None)
    for question in ("How large are the nuclei?", "What is the cell density?"):
        found = answer(scene, question)
        assert found.basis == "none"
        assert "m²" not in found.text


def test_a_topic_that_is_absent_is_not_claimed_for_the_patches():
    scene = three_clusters()
    found, _ = streamed(scene, focus=Focus([scene.nuclei.confidence * 0], "giant nuclei"))
    assert "No place is rich in giant nuclei" in found.text
    assert "Patches (the richest in nuclei of any class)" in found.text


def test_what_was_finished_outlives_a_failure():
    vlm = Scripted("Yes.", Reply("Half a", "It broke."), "Yes.", " ")
    reasoner = Scripted(Reply("So the", "It broke too."))
    found, _ = streamed(vlm=vlm, reasoner=reasoner)
    assert [patch.said for patch in found.patches] == ["Half a…", "Yes.", None]
    assert "Half a" not in reasoner.prompts[0].text
    assert (found.conclusion, found.basis) == ("", "none")
    assert [failure.split(":")[0] for failure in found.failures] == [
        "No full reply on [1]",
        "No full reply on [3]",
        "No full reply from the reasoner",
    ]
    assert all(failure in found.text for failure in found.failures)


def test_nothing_is_concluded_from_no_views():
    reasoner = Scripted("Invented.")
    found, _ = streamed(vlm=Scripted(Reply(failure="Down.")), reasoner=reasoner)
    assert (found.model, reasoner.prompts, len(found.failures)) == (None, [], 1)


def test_a_follow_up_keeps_the_patches_and_their_descriptions():
    scene, vlm = three_clusters(), Scripted("Yes.")
    box = answer(scene, "How many stromal cells?").patches[0].box
    earlier = Earlier([box], [Turn("Which organ?", "Skin.")], {"[overview]": "A", "[1]": "B"})
    found, _ = streamed(vlm=vlm, earlier=earlier, method=Method.named(mode="description"))
    assert [(patch.box, patch.said) for patch in found.patches] == [(box, "B")]
    (prompt,) = vlm.prompts
    assert "Earlier question: Which organ?\nEarlier answer: Skin." in prompt.text


def test_control_codes_are_dropped():
    found, _ = streamed(vlm=Scripted("a\x1b[2J\ud800b\u202e"))
    assert found.conclusion == "a[2Jb"


@pytest.mark.parametrize("question", ["", " \n", "???", "x" * 2001])
def test_an_unusable_question(question):
    with pytest.raises(PathRagError, match="The question is"):
        answer(three_clusters(), question)


@pytest.mark.parametrize(
    ("first", "second", "point"),
    [
        ("There is extensive necrosis here.", "No necrosis is seen.", "on necrosis"),
        ("Invasive ductal carcinoma.", "These glands look benign to me.", "on malignancy"),
        ("Mitoses are absent.", "Several mitotic figures are seen.", "on mitoses"),
        ("This is a section of the skin.", "Breast tissue.", "different organs"),
        ("keratinization", "small vessels", "different answers"),
        ("No necrosis is seen in this field.", "The tissue is free of necrosis.", None),
        ("I cannot say whether there is necrosis.", "There is necrosis.", None),
        ("Yes, there are lymphocytes.", "Yes.", None),
        ("Glands, with no atypia at all.", "A stroma that is rich in collagen.", None),
    ],
)
def test_disagreement(first, second, point):
    found = spoken_disagreement({"[1]": first, "[2]": second})
    assert [point in line for line in found] == ([True] if point else [])
