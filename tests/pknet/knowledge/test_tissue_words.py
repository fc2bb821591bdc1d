"""Readings with a tissue model: its classes, stated distances and sizes, and true adjectives."""

import random

import pytest

from pknet.knowledge import (
    Bounds,
    CellType,
    ExpressionError,
    Link,
    cell_type_of,
    classes_named,
    describe,
    read_expression,
    read_topic,
)

DEFAULT = ("Epithelium", "Stroma", "Immune cells", "Necrosis", "Fat")
COLON = ("Tumor", "Benign", *DEFAULT[1:])
TAUGHT = ("Tumor: Solid", "Tumor: Lepidic", "Épithélium normal", "Vessel", "Grade 3", "Adipose")

# expression | what is measured (E stands for epithelium, L for lymphocytes) | unused words
BY_DEFAULT = """
necrosis | necrosis
necrotic tumour | necrosis
fat next to tumour | fat near E
lymphocytes in stroma | L in stroma
lymphocytes not in stroma | L outside stroma
tumour excluding necrosis and fat | E outside necrosis and outside fat
viable tumour | E outside necrosis
stroma with neither tumour nor fat | stroma without E and without fat
non-necrotic tumour | E outside necrosis
tumour without necrosis | E without necrosis
necrosis in the tumour | necrosis in the tumour bulk
non-tumour tissue | tissue outside E
tumour infiltrating fat | E near fat
dirty necrosis in gland lumina | necrosis | in gland lumina
dense fat | fat | dense
tumour cells | epithelial cells
cellular stroma | dense stromal cells
lymphocyte-rich stroma | stroma near dense L
immune desert | E without L
small crowded glands | small regions of E | crowded
invasive front | the invasive margin
lymphocytes at the edge of the tumour | L in the invasive margin
TILs in the tumour core | L in the tumour core
stroma-rich tumour | E where at least 50% of the tissue within 250 µm is stroma
tumour with <10% necrosis | E where at most 10% of the tissue within 250 µm is necrosis
areas with over 30% tumour | tissue where at least 30% of the tissue within 250 µm is E
lymphocytes within 20 microns of tumour | L within 20 µm of E
lymphocytes >200um from tumour | L more than 200 µm from E
lymphocytes not within 50 µm of tumour | L more than 50 µm from E
lymphocytes not more than 50 µm from tumour | L within 50 µm of E
lymphocytes no closer than 0,1 mm to tumour | L more than 100 µm from E
lymphocytes at least 1,000 um away from tumour | L more than 1000 µm from E
lymphocytes between 20 and 50 µm from tumour | L 20 to 50 µm from E
lymphocytes up to 50 µm outside the tumour | L within 50 µm of E and outside E
lymphocytes near tumour (<20 µm) | L within 20 µm of E
lymphocytes within 20 µm of tumour and fat | L within 20 µm of E and within 20 µm of fat
lymphocytes within 20 µm of tumour or fat | L within 20 µm of E ; L within 20 µm of fat
tumour with no lymphocytes within 50 µm | E more than 50 µm from L
lymphocytes within 20 µm of vessels | L | within 20 µm of vessels
lymphocytes within twenty five microns of tumour | L near E | twenty five microns
lymphocytes within 100 px of tumour | L near E | 100 px
more than 50 lymphocytes per HPF | L | more than 50 | per HPF
small tumour islands of fewer than 15 cells | E, in regions of at most 14 cells
clusters of at least 50 lymphocytes | clustered L, in regions of at least 50 cells
tumour nests over 100 µm but under 0.5 mm | E, in regions 100 to 500 µm across
necrosis larger than 0.1 mm2 | necrosis, in regions of at least 0.1 mm²
the hottest 1 mm² | the round field of 1 mm² with the most L
hottest HPF of stroma | the round field of 0.237 mm² with the most L in stroma
small round blue lymphocytes | L
spindle-shaped fibroblasts | stromal cells
atypical tumour cells | epithelial cells
darkest lymphocytes | dark L
large lymphocytes | large L
"""
BY_COLON = """
tumour cells | tumour
normal crypts | benign E
malignant glands | tumour
epithelium | benign E or tumour
tumour next to normal glands | tumour near benign E
peritumoral lymphocytes | L near tumour
large tumour cells | large epithelial cells of tumour
"""
BY_TAUGHT = """
Tumor: Solid next to lepidic tumour | Tumor: Solid near Tumor: Lepidic
tumour | Tumor: Lepidic or Tumor: Solid
EPITHELIUM NORMAL | Épithélium normal
lymphocytes within 50 um of blood vessels | L within 50 µm of Vessel
grade 3 | Grade 3
fat | Adipose
"""
TABLES = {DEFAULT: BY_DEFAULT, COLON: BY_COLON, TAUGHT: BY_TAUGHT}


@pytest.mark.parametrize(
    ("row", "classes"),
    [(row, classes) for classes, rows in TABLES.items() for row in rows.strip().splitlines()],
)
def test_wording(row, classes):
    text, expected, *unused = row.split(" | ")
    reading = read_expression(text, classes)
    measured = " ; ".join(map(describe, reading.targets))
    measured = measured.replace("epithelium", "E").replace("lymphocytes", "L")
    assert (measured, list(reading.unused)) == (expected, unused)


@pytest.mark.parametrize(
    ("text", "classes", "message"),
    [
        ("immune-excluded tumour", DEFAULT, "immune-excluded"),
        ("necrotic stroma", DEFAULT, 'Write "necrosis"'),
        ("tumour that is necrotic", DEFAULT, 'Write "necrosis"'),
        ("fat necrosis", DEFAULT, "Cannot measure"),
        ("muscle", DEFAULT, 'classes are "Epithelium", "Stroma"'),
        ("necrosys", DEFAULT, 'Did you mean "necrosis"'),
        ("tumour next to normal glands", DEFAULT, "--tissue-model"),
        ("lymphocytes 100 µm from tumour", DEFAULT, "least or the greatest"),
        ("lymphocytes within 20 µm", DEFAULT, 'Cannot apply "within 20 µm"'),
        ("lymphocytes more than 50 µm inside the tumour", DEFAULT, "Cannot apply"),
        ("lymphocytes near nests of more than 50 cells", DEFAULT, "Cannot apply"),
        ("nuclei larger than 10 µm", DEFAULT, "Cannot apply"),
        ("the 1 mm² with the fewest lymphocytes", DEFAULT, "Cannot apply"),
        ("benign tumour", COLON, '"benign" against "tumour"'),
        ("necrosis", TAUGHT, "Cannot measure"),
        ("grade 2", TAUGHT, "Cannot measure"),
        ("vesssel", TAUGHT, 'Did you mean "Vessel"'),
    ],
)
def test_refusals(text, classes, message):
    with pytest.raises(ExpressionError, match=message):
        read_expression(text, classes)


def test_tumour_is_said_to_be_all_epithelium_unless_a_class_parts_it():
    def noted(text, classes):
        return "stands for all epithelium" in " ".join(read_expression(text, classes).notes)

    assert noted("tumour", DEFAULT)
    assert noted("invasive margin", DEFAULT)
    assert noted("normal epithelium", ("Tumor", "Stroma"))
    assert not noted("tumour", COLON)


def test_lymphocytes_in_stroma_include_those_that_the_map_calls_immune_cells():
    [relation] = read_expression("stromal TILs", DEFAULT).targets[0].relations
    assert relation.other.tissue == {"Stroma", "Immune cells"}


def test_any_stated_distance_is_kept_exactly():
    chance = random.Random(0)
    units = {"µm": 1, "μm": 1, "um": 1, "microns": 1, "micrometres": 1, "mm": 1000}
    for _ in range(200):
        value, unit = round(chance.uniform(0.1, 900), chance.randrange(3)), chance.choice([*units])
        bound, joint = chance.choice([("within", "of"), ("under", "from"), ("over", "from")])
        text = f"TILs {bound} {value:g}{chance.choice(['', ' '])}{unit} {joint} necrosis"
        [relation] = read_expression(text, DEFAULT).targets[0].relations
        far, distance = bound == "over", value * units[unit]
        assert relation.link is (Link.FAR if far else Link.NEAR), text
        assert relation.distance_um == (Bounds(least=distance) if far else Bounds(most=distance))


def test_any_mixture_of_words_gives_a_reading_or_one_clear_line():
    chance = random.Random(1)
    words = [word for rows in TABLES.values() for word in rows.replace("|", ",").split()]
    for _ in range(1500):
        text, classes = (
            " ".join(chance.choices(words, k=chance.randint(1, 7))),
            chance.choice([*TABLES]),
        )
        try:
            targets = read_expression(text, classes).targets
        except ExpressionError as error:
            assert "\n" not in str(error)
            continue
        assert all(map(describe, targets))
        assert all(each.tissue <= set(classes) for t in targets for each in t.populations)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (CellType.EPITHELIAL, ["Tumor: Positive", "neopla", "tumor_cell", "enterocytes"]),
        (CellType.LYMPHOCYTE, ["Immune cells", "Inflammatory", "mononuclear cells", "TIL"]),
        (CellType.STROMAL, ["CAFs", "connective", "Spindle", "Tumor stroma"]),
        (None, ["Plasma cell", "T cell", "Non-tumour", "Tumour-free", "Other", "Positive", ""]),
    ],
)
def test_imported_class_names_use_the_same_vocabulary(kind, names):
    assert [cell_type_of(name) for name in names] == [kind] * len(names)


def test_a_users_classes_of_nuclei_are_words():
    [target] = read_expression("plasma cells near tumour", DEFAULT, ["Plasma cell"]).targets
    assert (target.population.classes, target.population.types) == ({"Plasma cell"}, set())


def test_questions_use_the_same_vocabulary():
    assert classes_named("carcinoma", DEFAULT) == {"Epithelium"}
    assert classes_named("carcinoma", COLON) == {"Tumor"}
    assert classes_named("tumour", ("Tumor", "DCIS")) == {"Tumor"}
    assert classes_named("fat", ("Tumor",)) == set()
    topic = read_topic("Is there necrosis in the tumour?", DEFAULT)
    assert [describe(target) for target in topic.targets] == ["necrosis", "epithelium"]
