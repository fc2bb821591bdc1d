import pickle

import pytest

from pknet.knowledge import (
    CellType,
    ExpressionError,
    Population,
    Target,
    UnmeasurableError,
    describe,
    look_up,
    read_expression,
    read_topic,
    short_name,
)
from pknet.knowledge.glossary import glossary

SYNONYMS = {
    CellType.LYMPHOCYTE: """lymphocytic infiltrate, lymphocytes, TILs, immune cells,
        tumour-infiltrating lymphocytes, tumor infiltrating lymphocytes, chronic inflammation,
        lymphoid infiltrate, inflammatory cells, immune cell infiltrates, leucocytes,
        show me where the lymphocytes are, areas of lymphocytic inflammation""",
    CellType.EPITHELIAL: """tumour cells, tumor, carcinoma, cancer cells, malignant epithelium,
        invasive carcinoma, neoplastic cells, TUMOURS, \uff54\uff55\uff4d\uff4f\uff52, epithelia,
        Could you please highlight all of the cancer cells on this slide?""",
    CellType.STROMAL: """stroma, fibrous stroma, connective tissue, fibroblasts, CAFs,
        desmoplastic stroma, stromal cells, tumour stroma, the tumour\u2019s stroma,
        tumour\u2011associated stroma, fibrous connective tissue""",
}

# expression | what is measured (E, L and S stand for the cell types) | unused words
READINGS = """
dense lymphocytes next to tumour in the upper left | dense L near E, upper left
tumour cells with enlarged, dark nuclei | large dark E
tumour surrounded by lymphocytes | E among L
lymphocytes around the tumour nests | L near clustered E
tumour with surrounding lymphocytes | E near L
surrounding stroma | S | surrounding
tumour infiltrating the stroma | E among S
stroma-infiltrating lymphocytes | L among S
tumour adjacent stroma | S near E
sTILs | L among S
stroma without encroachment by tumour | S | without encroachment by tumour
tumour with little stroma and many lymphocytes | E without S and near dense L
tumour with few TILs and large nuclei | large E without dense L
TILs (stromal) | L among S
tumour (dense lymphocytes) | E near dense L
tumour, high TILs | E near dense L
tumour; low TILs | E without dense L
tumour low TILs | E without dense L
tumour with TILs or stroma without TILs | E near L ; S without L
round to oval tumour cells | E | round to oval
lymphocyte - poor stroma | S without dense L
tumour- infiltrating lymphocytes | L
areas infiltrated by lymphocytes | L
tumour without infiltration by lymphocytes | E without L
stroma without involvement by carcinoma | S without E
around the tumour show me lymphocytes | L near E
in the stroma find lymphocytes | L among S
tumour with TILs; stroma without TILs | E near L ; S without L
tumour in the centre, also stroma | E, centre ; S
tumour; no lymphocytes | E without L
stroma without tumour, fat or lymphocytes | S without E and without L | fat
tumour with or without lymphocytes | E | with or without lymphocytes
tumour with/without TILs | E | with/without TILs
tumour with Ø lymphocytes | E without L
tumour with ↓ TILs | E without dense L
tumour-distant stroma | S far from E
tumour -- upper left | E, upper left
small round cell infiltrate | L
infiltration by lymphocytes | L
tumour in the centre, lymphocytes near stroma | E, centre ; L near S
tumour in the centre; stroma | E, centre ; S
tumour cells in the lower centre, desmoplastic stroma | E near S, lower centre
tumour area: dense cells, pleomorphism, fibrous stroma | dense pleomorphic E near S
peritumoral lymphocytes | L near E
lymphocyte-rich stroma | S near dense L
lymphocyte-rich area | dense L
lymphocyte-poor stroma | S without dense L
tumour-free stroma | S without E
area around the tumour | L or S near E
tumour that lymphocytes surround | E near L
lymphocytes in and around the tumour | L near E
in the stroma, lymphocytes | L among S
stroma without inflammation | S without L
stroma w/o TILs | S without L
stroma lacking tumour or lymphocytes | S without E and without L
stroma with neither tumour nor lymphocytes | S without E and without L
stroma where lymphocytes are absent | S without L
noninflamed stroma | S without L
tumour that doesn't have lymphocytes | E without L
tumour with no stroma and dense lymphocytes | E without S and near dense L
tumour without stroma but with lymphocytes | E without S and near L
tumour without large nuclei | E without large E
lymphocytes not near tumour | L far from E
lymphocytes not far from tumour | L near E
lymphocytes that are not dense | sparse L
not very dense lymphocytes | L | not very dense
non-epithelial cells | L or S
all cells but lymphocytes | E or S
non-invasive carcinoma | E
non-necrotic tumour | E | non-necrotic
tumour far from inflamed stroma | E | far from inflamed stroma
tumour and stroma | E ; S
areas with tumour and lymphocytes | E near L
lymphocytes near tumour or stroma | L near E or S
tumour with dense lymphocytes or fibrosis | E near dense L ; E near S
tumour near stroma or without lymphocytes | E near S ; E without L
tumour with dark nuclei or large nuclei | dark E ; large E
large or dark nuclei | large nuclei ; dark nuclei
large and dark nuclei | large dark nuclei
enlarged nuclei and lymphocytes | large nuclei ; L
stromal and intratumoral TILs | L among S ; L among E
nests and cords of tumour | clustered E ; single-file E
single cells and nests of tumour | single E ; clustered E
tumour on the left and stroma on the right | E, left part ; S, right part
tumour in the top left or bottom right | E, upper left ; E, lower right
lymphocytes right next to tumour | L near E
lower lymphocyte density | sparse L
low tumour cellularity | sparse E
lymphocytes left of the tumour | L | left of the tumour
lymphocytes in the tumour centre | L among E | centre
tumour in the right lung | E | in the right lung
tumour towards the upper left | E, upper left
lymphocytes to the left of the tumour | L | to the left of the tumour
tumour cells in single file | single-file E
tumour not in the upper left | E | not in the upper left
tumour anywhere but the upper left | E | but the upper left
top 5 lymphocyte clusters | clustered L | top 5
small clusters of large cells | small regions of clustered large nuclei
tumour nests that are large | large regions of clustered E
round tumour nests | clustered E | round
scattered lymphoid aggregates | clustered L | scattered
dense stroma | S | dense
cellular stroma | dense S
densely inflamed stroma | S near L | densely
mild inflammation | sparse L
tumour with mild nuclear pleomorphism | E | mild nuclear pleomorphism
lymphocytes within 50 µm of tumour | L within 50 µm of E
lymphocytes more than 100 um from tumour | L more than 100 µm from E
micropapillary tumour cells | E | micropapillary
lymphocytes near vessels | L | near vessels
sparkly lymphocytes | L | sparkly
crowded nuclei suggest lymphoma, upper left | dense nuclei, upper left | suggest lymphoma
the lumen holds tumour cells | E | lumen
tumour with few TILs | E without dense L
tumour with minimal TILs | E without dense L
tumour with low TILs | E without dense L
tumour with scant lymphocytes | E without dense L
stroma with fewer lymphocytes | S without dense L
tumour with low lymphocyte density | E without dense L
tumour with negligible inflammation | E without dense L
tumour with little to no inflammation | E without dense L
tumour with no or minimal inflammation | E without dense L
tumour with low sTILs | E without dense L
tumour where lymphocytes are rare | E without dense L
tumour poorly infiltrated by lymphocytes | E without dense L
tumour, low TILs | E without dense L
tumour with a small amount of stroma | E without S
tumour with absent TILs | E without L
tumour with scattered lymphocytes | E near sparse L
tumour with mild to moderate inflammation | E near L | mild to moderate
tumour with low cellularity | sparse E
tumour with low or high TILs | E without dense L ; E near dense L
tumour with high sTILs | E near dense L and near S
stroma with rare tumour cells | S near sparse E
stroma with minimally invasive carcinoma | S near E | minimally
stroma with low nuclear grade tumour | S near E | low nuclear grade
TIL-low areas | nuclei without dense L
TIL-high areas | dense L
TIL-high tumor | E near dense L
low TIL stroma | S without dense L
low TIL density stroma | S without dense L
high TIL stroma | S near dense L
stroma-low tumour | E without S
low stromal TILs | sparse L among S
lymphocyte-sparse stroma | S without dense L
tumour-negative stroma | S without E
non-tumour stroma | S without E
fewest lymphocytes | sparse L
least inflamed stroma | S without dense L
loss of lymphocytes | nuclei without dense L
hot tumour | E near L
cold tumour | E without L
fibroblast-rich stroma | dense S
lymphs in stroma | L among S
invasive ductal ca. | E
lymphocytes infiltrating tumour nests | L among clustered E
upper outer quadrant tumour | E | upper outer quadrant
upper inner tumour | E | upper inner
left upper lobe tumour | E | left upper lobe
lower lip carcinoma | E | lower lip
tumour in the upper left quadrant | E, upper left
"""


@pytest.mark.parametrize(
    ("kind", "text"), [(kind, text) for kind in SYNONYMS for text in SYNONYMS[kind].split(",")]
)
def test_plain_synonyms_give_the_same_bare_target(kind, text):
    reading = read_expression(text)
    assert reading.targets == (Target(Population(frozenset({kind}))),)
    assert reading.unused == ()


@pytest.mark.parametrize("row", READINGS.strip().splitlines())
def test_wording(row):
    text, expected, *unused = row.split(" | ")
    reading = read_expression(text)
    measured = " ; ".join(map(describe, reading.targets))
    for noun in ("epithelial cells", "lymphocytes", "stromal cells"):
        measured = measured.replace(noun, noun[0].upper())
    assert (measured, list(reading.unused)) == (expected, unused)


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("mitotic figures", "mitotic figures"),
        ("mitoses in the tumour", "mitoses"),
        ("tumour cells in mitosis", "in mitosis"),
        ("necrotic tumour", "necrotic"),
        ("tumour that is necrotic", "necrotic"),
        ("areas with necrosis", "necrosis"),
        ("tumour or necrosis", "necrosis"),
        ("blood vessels", "blood vessels"),
        ("fat", "fat"),
        ("tumour infiltrating plasma cells", "plasma cells"),
        ("neutrophilic infiltrate", "neutrophilic"),
        ("Ki67 positive cells", "Ki67"),
        ("CD163+ lymphocytes", "CD163+"),
        ("lymphocytes stained for CD8", "CD8"),
        ("germinal centres", "germinal centres"),
        ("melanoma cells", "melanoma"),
        ("glomus tumour", "glomus"),
        ("malignant stromal cells", "malignant"),
        ("tumour unicorns", "unicorns"),
        ("cells with prominent nucleoli", "nucleoli"),
        ("dense pink areas", "pink"),
        ("tumour next to normal epithelium", "normal epithelium"),
        ("tumour without benign glands", "glands"),
        ("DCIS near invasive carcinoma", "DCIS"),
    ],
)
def test_what_cannot_be_measured_is_refused_by_name(text, term):
    with pytest.raises(UnmeasurableError, match="--weights") as caught:
        read_expression(text)
    assert term in caught.value.terms
    assert term in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "empty"),
        ("upper left", "nothing to find"),
        ("show me", "nothing to find"),
        ("lymphocites", 'Did you mean "lymphocyte"'),
        ("stroma withot inflammation", 'Did you mean "without"'),
        ("tumour eating lymphocytes", 'how "eating" relates'),
        ("tumour -stroma", "Cannot tell"),
        ("tumour- and lymphocyte-free stroma", "also belongs"),
        ("tumour with <5% TILs", 'Cannot apply "<" to "TILs".*opposite'),
        ("tumour with 0% TILs", "opposite"),
        ("tumour with TILs <5%", "opposite"),
        ("tumour with TILs: 0%", "opposite"),
        ("tumour with TILs (-)", 'what "-" means'),
        ("tumour with TILs -", 'what "-" means'),
        ("tumour with lymphocytes but not many", 'what "many" counts'),
        ("TIL- tumour", 'what "-" means'),
        ("tumour +/- lymphocytes", 'what "-" means'),
        ("tumour, no TILs, desmoplastic stroma", '"desmoplastic stroma" is excluded too'),
        ("tumour without lymphocytes. Fibrous stroma.", "is excluded too"),
        ("tumour not in the centre, lymphocytes", "Cannot"),
        ("tumour with TILs, stroma without TILs", "both wanted nearby and excluded"),
        ("in the stroma lymphocytes", "what to find or where to look"),
        ("tumour with not high TILs", "opposite"),
        ("tumour hardly touching stroma", "opposite"),
        ("scant stroma", "opposite"),
        ("tumour with minmal TILs", 'Did you mean "minimal"'),
        ("tumer", 'Did you mean "tumour"'),
        ("tumour without", "Nothing follows"),
        ("tumour " * 200, "characters long"),
    ],
)
def test_unclear_text_is_refused(text, message):
    with pytest.raises(ExpressionError, match=message):
        read_expression(text)


@pytest.mark.parametrize("word", ["sided", "lost", "moss", "forum", "neat", "connection"])
def test_an_ordinary_word_is_not_taken_for_a_slip(word):
    assert glossary().suggest(word) is None


@pytest.mark.parametrize(
    ("text", "noted"),
    [
        ("TILs", True),
        ("stromal TILs", True),
        ("intratumoural TILs", False),
        ("TIL-low tumour", False),
    ],
)
def test_the_note_on_tils_agrees_with_the_target(text, noted):
    notes = " ".join(read_expression(text).notes)
    assert ("not limited to the area of a tumour" in notes) == noted
    assert "wherever" not in notes


@pytest.mark.parametrize(
    ("text", "words"),
    [("tumour, stroma", "second thing to find"), ("tumour near TILs, stroma", "as a neighbour")],
)
def test_a_lone_comma_gets_a_note_on_how_it_was_read(text, words):
    assert words in " ".join(read_expression(text).notes)


def test_a_refusal_keeps_its_terms_between_processes():
    error = pickle.loads(pickle.dumps(UnmeasurableError("No.", ("fat",))))
    assert (str(error), error.terms) == ("No.", ("fat",))


@pytest.mark.parametrize("text", ["tumour", "normal epithelium", "peritumoral stroma"])
def test_tumour_wording_gets_its_note(text):
    assert any("benign epithelium" in note for note in read_expression(text).notes)


def test_a_subtype_is_noted_and_plain_cells_are_not():
    assert any('"adenocarcinoma"' in note for note in read_expression("adenocarcinoma").notes)
    assert read_expression("lymphocytes near epithelium").notes == ()


@pytest.mark.parametrize(
    ("question", "topics"),
    [
        ("Is there inflammation?", ["lymphocytes"]),
        ("What grade is the tumour?", ["epithelial cells"]),
        ("Is the stroma free of tumour?", ["stromal cells", "epithelial cells"]),
        ("Are the nuclei pleomorphic?", ["pleomorphic nuclei"]),
        ("Is there necrosis?", None),
        ("", None),
    ],
)
def test_topic_of_a_question(question, topics):
    reading = read_topic(question)
    assert (reading and [describe(target) for target in reading.targets]) == topics


def test_look_up_knows_terms_that_cannot_be_measured():
    known = look_up("Haemorrhage and mitoses near hemorrhage, zzz")
    assert [entry.term for entry in known] == ["Haemorrhage", "mitoses"]
    assert "chromosomes" in known[1].looks


@pytest.mark.parametrize(
    ("text", "name"),
    [("dense TILs near tumour", "Dense lymphocytes"), ("tumour nests", "Clustered epithelium")],
)
def test_short_name(text, name):
    assert short_name(read_expression(text).targets[0]) == name
