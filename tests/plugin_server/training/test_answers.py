from types import SimpleNamespace

import numpy as np
import pytest

from pathrag.nuclei import CLASSES
from plugin_server.training.answers import focus_of


class OneOfEach:
    class_names, probabilities = CLASSES, np.eye(3, dtype=np.float32)

    def __len__(self):
        return 3


@pytest.mark.parametrize(
    ("question", "classes"),
    [
        ("Are there lymphocytes near the tumour?", ["Lymphocyte", "Epithelial"]),
        ("What do the glands look like?", ["Epithelial"]),
        ("Is there necrosis?", []),
    ],
)
def test_patches_go_to_the_types_of_nuclei_that_a_question_names(question, classes):
    focus = focus_of(question, SimpleNamespace(nuclei=OneOfEach()))

    assert [CLASSES[each.argmax()] for each in (focus.weights if focus else [])] == classes
