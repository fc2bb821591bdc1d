"""Nuclei as QuPath detections."""

import numpy as np

from pathrag.nuclei import CLASSES, Nuclei
from plugin_server.annotations.features import classification, stable_id
from plugin_server.api.features import Feature, LazyFeatures
from plugin_server.core.geometry import PixelSize

_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(12) / 12)
_AREA_OF_DODECAGON = 3.0


class NucleusFeatures(LazyFeatures):
    """Each nucleus as an oval of its measured area, elongation and direction: not an outline."""

    def __init__(self, nuclei: Nuclei, pixel_size: PixelSize, slide_id: str) -> None:
        self._nuclei = nuclei
        self._pixel_size = pixel_size
        self._slide_id = slide_id

    def __len__(self) -> int:
        return len(self._nuclei)

    def _make(self, index: int) -> Feature:
        nuclei = self._nuclei
        x, y = nuclei.xy_um[index].tolist()
        area, elongation = float(nuclei.area_um2[index]), float(nuclei.elongation[index])
        short = (area / _AREA_OF_DODECAGON / elongation) ** 0.5
        oval = short * (elongation * _UNIT_CIRCLE.real + 1j * _UNIT_CIRCLE.imag)
        oval = oval * np.exp(1j * float(nuclei.angle_rad[index])) + complex(x, y)
        ring = self._pixel_size.points_px(oval.view(float).reshape(-1, 2)).round(2).tolist()
        probabilities = nuclei.probabilities[index]
        return {
            "type": "Feature",
            "id": stable_id(self._slide_id, f"nucleus {x:.1f} {y:.1f}"),
            "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]},
            "properties": {
                "objectType": "detection",
                "classification": classification(CLASSES[probabilities.argmax()]),
                "measurements": {
                    "Confidence": round(float(nuclei.confidence[index]), 3),
                    "Class probability": round(float(probabilities.max()), 3),
                    "Nucleus area µm^2": round(area, 1),
                    "Elongation": round(elongation, 2),
                    "Haematoxylin OD": round(float(nuclei.darkness[index]), 3),
                },
                "metadata": {"slidequery.kind": "nucleus"},
            },
        }
