"""Scenes with known nuclei, and a model that says what it is told to."""

import numpy as np

from pathrag import Reply
from pathrag.nuclei import Nuclei
from pathrag.scene import Box, Scene
from pathrag.stain import Stain


def nuclei_at(xy_um, classes, areas=30.0):
    rows = np.ones((len(xy_um), 10), np.float32)
    rows[:, :2] = np.reshape(xy_um, (-1, 2))
    rows[:, 2:5] = np.eye(3)[np.broadcast_to(classes, len(xy_um))]
    rows[:, 6] = areas
    return Nuclei.from_rows(rows)


def scene_of(nuclei, width=4000, height=4000, **changes):
    fields = {
        "box": Box(0, 0, width, height),
        "read": lambda box: np.full((8, 8, 3), box.left % 256, np.uint8),
        "stain": Stain.HE,
        "um_per_px": (0.5, 0.5),
        "tissue_mm2": 2.0,
    }
    return Scene(nuclei=nuclei, **fields | changes)


def three_clusters(**changes):
    """600 epithelial nuclei at 300 µm, 300 lymphocytes at 1000 and 100 stromal at 1700."""
    random = np.random.default_rng(0)
    parts = [
        nuclei_at(centre + random.uniform(-100, 100, (count, 2)), kind, area)
        for kind, (count, centre, area) in enumerate(
            [(600, 300, 50), (300, 1000, 20), (100, 1700, 30)]
        )
    ]
    return scene_of(Nuclei.concatenate(parts), **changes)


class Scripted:
    """Gives its replies in turn, and the last one from then on. Streams all but the last letter."""

    def __init__(self, *replies, name="scripted", medical=False):
        self.name, self.medical, self.prompts = name, medical, []
        self._replies = [Reply(reply) if isinstance(reply, str) else reply for reply in replies]

    def replies(self, prompts, on_text):
        for prompt in prompts:
            reply = self._replies[min(len(self.prompts), len(self._replies) - 1)]
            self.prompts.append(prompt)
            for letter in reply.text[:-1]:
                on_text(letter)
            yield reply
