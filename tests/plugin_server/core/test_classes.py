"""The roles that class names give."""

import pytest

from plugin_server.core.classes import Role, class_named


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("Tumor", Role.TUMOUR),
        ("tumour_cells", Role.TUMOUR),
        ("Tumor: Positive", Role.TUMOUR),
        ("Tumor: 2+", Role.TUMOUR),
        ("Tumor: Necrosis", Role.NECROSIS),
        ("Tumor: Stroma", Role.STROMA),
        ("DCIS", Role.IN_SITU),
        ("in-situ tumor", Role.IN_SITU),
        ("necrosis_or_debris", Role.NECROSIS),
        ("Epithelial", Role.EPITHELIUM),
        ("Lymphocyte", Role.IMMUNE),
        ("Immune cells", Role.IMMUNE),
        ("Stromal", Role.STROMA),
        ("Artifacts", Role.IGNORE),
    ],
)
def test_a_clear_name_gives_a_role(name: str, role: Role) -> None:
    assert class_named(name).role is role


@pytest.mark.parametrize(
    "name",
    [
        "Non-tumour",
        "Tumor bed",
        "Tumor?",
        "Stroma: Tumor",
        "Normal",
        "Positive",
        "Cells",
        "",
        "腫瘍",
    ],
)
def test_an_unclear_name_gives_none(name: str) -> None:
    assert class_named(name).role is None
