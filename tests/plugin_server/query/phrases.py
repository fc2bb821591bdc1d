"""Random noun phrases, for property tests."""

from hypothesis import strategies as st

CELLS = (
    *("lymphocytes", "TILs", "stromal TILs", "tumour cells", "stromal cells", "nuclei", "IELs"),
    *("non-epithelial cells", "dense lymphocytes", "large tumour cells", "darker lymphocytes"),
    *("single epithelial cells", "peritumoral lymphocytes", "nuclei larger than 40 µm2"),
)
STRUCTURES = (
    *("tumour nests", "lymphoid aggregates", "small islands of stroma", "groups of tumour cells"),
    *("tumour islands of fewer than 15 cells", "the largest tumour nest"),
)
TISSUES = "tumour", "stroma", "fat", "tumour stroma", "the invasive margin", "non-tumour tissue"
RELATIONS = (
    *("near tumour", "around the tumour nests", "in the stroma", "outside the stroma"),
    *("within 20 µm of tumour", "more than 0.1 mm from epithelium", "20 to 90 µm from stroma"),
    *("without lymphocytes", "far from tumour", "near dense lymphocytes", "in the upper left"),
    *("within 30 µm of tumour cells", "at the invasive margin", "near fat or stroma"),
    *("with over 30% stroma", "not near lymphocytes", "in the tumour bulk"),
)
FRAMES = (
    *("How many {}?", "What is the density of {}?", "What is the area of {}?", "{} per 10 HPF"),
    *("What percentage of the cells are {}?", "What is the mean nuclear area of {}?"),
    *("Are there at least 20 {}?", "How many {} per 100 stromal cells?"),
)


@st.composite
def phrases(draw, nouns=(*CELLS, *STRUCTURES, *TISSUES)):
    relations = draw(st.lists(st.sampled_from(RELATIONS), max_size=2, unique=True))
    return " ".join([draw(st.sampled_from(nouns)), " and ".join(relations)]).strip()
