"""What questions and Measure leave on an image, and what they say."""

import pytest

pytestmark = pytest.mark.slow

FIRST, NEXT = "How many epithelial cells are there?", "And stromal cells?"
ASKED = """
def slide = new PlainSlide(picture), region = slide.draw([0, 0, 350, 560])
def answers = { new Shelf(slide).results().findAll { Results.kindOf(it) == 'answer' } }
def ask = { String... arguments -> Batch.run('ask', [server, 'tidy=true', *arguments], slide) {} }
"""


@pytest.fixture
def asked(groovy, server, picture):
    given = {"picture": picture, "server": f"server={server.url}"}
    return lambda code, **more: groovy(ASKED + code, **given, **more)


def test_an_answer_about_a_region_adds_no_copy_and_a_follow_up_gets_a_column(
    asked, client, picture
):
    code = """
        ask("text=${first}", 'scope=annotations')
        def text = Answers.textOf(answers()[0])
        ask("text=${next}", 'follow=true', "scope=ids:${answers()[0].id}")
        [text, region.measurements, slide.objects.size(), answers().size()]
    """
    slide, box = picture["path"], (0, 0, 350, 560)
    first = client.ask(slide, FIRST, region=box).summary
    then = client.ask(slide, "How many stromal cells are there?", region=box).summary

    text, columns, objects, answers = asked(code, first=FIRST, next=NEXT)

    assert columns == {
        f"{FIRST} ({first.unit})": first.value,
        f"{FIRST} {NEXT} ({then.unit})": then.value,
    }
    assert (text, objects, answers) == (first.answer, 1, 2)


def test_a_follow_up_writes_nothing_on_a_region_that_was_reshaped(asked):
    code = """
        ask("text=${first}", 'scope=annotations')
        region.bounds.setRect(0, 0, 200, 200)
        region.measurements.clear()
        ask("text=${next}", 'follow=true', "scope=ids:${answers()[0].id}")
        region.measurements
    """
    assert asked(code, first=FIRST, next=NEXT) == {}


def test_questions_do_not_stack_and_one_without_an_answer_leaves_nothing(asked):
    code = """
        questions.each { ask("text=${it}") }
        [slide.marks().collect { it.metadata['slidequery.question'] }, answers().size()]
    """
    questions = [FIRST, "How many nuclei are there?", "What is the diagnosis?"]
    assert asked(code, questions=questions) == [questions[1:2], 2]


def test_an_answer_is_given_in_full_only_where_that_says_more(groovy):
    summaries = [
        {"label": "A", "conclusion": "Three.", "answer": "Three."},
        {"label": "B", "conclusion": "Four.", "answer": "Four. Much is blurred."},
    ]
    code = "new Outcome(query: new Query(kind: 'ask'), summaries: summaries, route: '').details()"

    text = groovy(code, summaries=summaries)

    assert text.strip() == "A: Three.\nB: Four.\n\nB, in full:\nFour. Much is blurred."


def test_measure_names_its_figures_and_the_regions_that_are_mostly_unknown(groovy):
    values = {"tissue_mm2": 2, "nuclei": 1234, "tumor_cellularity": 0.42, "blurred_share": 0.3}
    values |= {"unknown_mm2": 1.82, "unknown_share": 0.91}
    values |= {"tumor_cellularity_low": 0.4, "tumor_cellularity_high": 0.5}
    rows = [{"region": "A-1", "values": values}, {"region": "A-2", "values": {}}]

    lines, warning = groovy("[Figures.linesOf(rows[0]), Figures.muchUnknown(rows)]", rows=rows)

    assert [line.strip() for line in lines] == [
        "A-1",
        "Nuclei: 1,234",
        "Tumour cellularity: 42% of nuclei (40 to 50)",
        "Tissue: 2 mm²",
        "Unknown: 91% of tissue",
    ]
    assert "A-1 (91%)" in warning and "A-2" not in warning


def test_a_question_measures_to_the_users_line(asked):
    code = """
        slide.sketch('LineString', [[x, 0], [x, 560]], null)
        ask('text=What is the distance from epithelium to the line?', 'scope=annotations')
        region.measurements.values()[0]
    """
    assert asked(code, x=690) - asked(code, x=590) == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("area", ["scope=slide", "region=0,0,500,560"])
def test_the_line_is_sent_with_any_area_and_with_a_follow_up(asked, area):
    code = """
        slide.sketch('LineString', [[690, 0], [690, 560]], null)
        ask('text=What is the distance from epithelium to the line?', area)
        def first = answers()[0]
        ask('text=And stroma?', 'follow=true', "scope=ids:${first.id}")
        [first, answers().find { it.id != first.id }].collect { Answers.textOf(it) }
    """
    first, then = asked(code, area=area)

    assert first.startswith("The shortest distance from epithelium to the drawn line is 0.")
    assert then.startswith("The shortest distance from stroma to the drawn line is 0")
