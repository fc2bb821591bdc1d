"""Nuclei as QuPath detections."""

import numpy as np

from pathrag.nuclei import Nuclei
from plugin_server.annotations.features import classification, stable_id
from plugin_server.api.features import Feature, LazyFeatures
from plugin_server.core.geometry import PixelSize, Points


class NucleusFeatures(LazyFeatures):
    """Each nucleus as its contour, or as an oval of its measured shape if it has none."""

    def __init__(self, nuclei: Nuclei, pixel_size: PixelSize, slide_id: str) -> None:
        self._nuclei = nuclei
        self._pixel_size = pixel_size
        self._slide_id = slide_id

    def __len__(self) -> int:
        return len(self._nuclei)

    def _outline_um(self, index: int) -> Points:
        nuclei = self._nuclei
        if nuclei.radii_um is not None:
            return np.asarray(nuclei[index : index + 1].contours_um()[0], float)
        area, elongation = float(nuclei.area_um2[index]), float(nuclei.elongation[index])
        short = (area / _AREA_OF_DODECAGON / elongation) ** 0.5
        oval = short * (elongation * _UNIT_CIRCLE.real + 1j * _UNIT_CIRCLE.imag)
        oval = oval * np.exp(1j * float(nuclei.angle_rad[index])) + complex(*nuclei.xy_um[index])
        return np.asarray(oval.view(float).reshape(-1, 2))

    def _make(self, index: int) -> Feature:
        nuclei = self._nuclei
        x, y = nuclei.xy_um[index].tolist()
        area, elongation = float(nuclei.area_um2[index]), float(nuclei.elongation[index])
        ring = self._pixel_size.points_px(self._outline_um(index)).round(2).tolist()
        probabilities = nuclei.probabilities[index]
        return {
            "type": "Feature",
            "id": stable_id(self._slide_id, f"nucleus {x:.1f} {y:.1f}"),
            "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]},
            "properties": {
                "objectType": "detection",
                "classification": classification(nuclei.class_names[probabilities.argmax()]),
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
