import numpy as np
import pytest

from pathrag.nuclei import CLASSES, DEFAULT_MODEL, SHIPPED_MODELS
from pathrag.nuclei.typer import TISSUES, Typer, typer_inputs


def typed(probabilities, tissue, neighbours=()):
    tissues = np.full((1, 1), TISSUES.index(tissue) + 1 if tissue else 0, np.uint8)
    rows = np.float32([probabilities, *neighbours])
    inputs = typer_inputs(rows, tissues, tuple(np.zeros((2, len(rows)), np.intp)))
    found, *_ = Typer.beside(SHIPPED_MODELS[DEFAULT_MODEL]).probabilities(inputs)
    return dict(zip(CLASSES, found, strict=True))


@pytest.mark.parametrize(
    ("tissue", "name"),
    [("epithelium", "Epithelial"), ("stroma", "Stromal"), ("immune", "Lymphocyte")],
)
def test_the_tissue_decides_where_the_looks_do_not(tissue, name):
    found = typed([0.33] * 3, tissue, [[0.33] * 3] * 25)

    assert max(found, key=found.get) == name


def test_a_lymphocyte_stays_one_within_epithelium_unless_all_its_neighbours_look_the_same():
    small, plain = [0.16, 0.8, 0.03], [0.96, 0.01, 0.02]

    assert typed(small, "epithelium", [plain] * 25)["Lymphocyte"] > 0.6
    assert typed(small, "epithelium", [small] * 25)["Epithelial"] > 0.6


@pytest.mark.parametrize("tissue", [*TISSUES, None])
def test_a_cell_of_another_kind_gets_no_type_from_its_tissue(tissue):
    assert max(typed([0.02, 0.02, 0.02], tissue).values()) < 0.5
