"""The cell graph of part of a slide, written for graph networks."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pathrag.graph import CellGraph
from pathrag.method import Method, Normalisation
from pathrag.scene import Scene
from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import SlideRequest
from plugin_server.ask.normalised import fit_normaliser, read_tiles, rows_by_tile
from plugin_server.ask.scenes import scene_of
from plugin_server.core.files import replacing
from plugin_server.core.geometry import Points, Rgb
from plugin_server.core.jobs import Progress
from plugin_server.models.nuclei import detector_of, nuclei_model
from plugin_server.study.study import Study
from plugin_server.workers.task import Worker


class GraphRequest(SlideRequest):
    features: str = Field(default="detector", min_length=1)
    """Or "resnet34", "none", or the Hugging Face id or folder of another ResNet."""
    neighbours: int = Field(default=5, ge=1, le=100)
    reach_um: float = Field(default=25, gt=0)
    """The paper's 50 px, at the detector's 0.5 µm/px."""
    normalisation: str = ""
    nuclei: OwnNuclei | None = None


@dataclass(frozen=True)
class DescribeNuclei:
    """Gives the features at `xy_px` in one tile."""

    source: str
    rgb: Rgb
    xy_px: Points

    def run(self, worker: Worker) -> NDArray[np.float32]:
        from pathrag.features import RESNET_34, ResNetFeatures, detector_features

        if self.source == "detector":
            return detector_features(detector_of(worker), self.rgb, self.xy_px)
        source = RESNET_34 if self.source == "resnet34" else self.source
        network = worker.model("features", source, lambda: ResNetFeatures(source, worker.device))
        return network(self.rgb, self.xy_px)


def write_graph(study: Study, request: GraphRequest, path: Path) -> CellGraph:
    """Write the graph of the study's area to `path`, with centroids in QuPath's pixels."""
    normalisation = Method.named(normalisation=request.normalisation).normalisation
    size = study.slide.pixel_size
    if request.nuclei is None or request.features == "detector":
        study.require_he()
    scene = scene_of(study, normalisation, request.nuclei, measure_tissue=False)
    graph = CellGraph.build(
        scene.xy_px,
        _features(study, scene, request.features, normalisation),
        scene.box,
        neighbours=request.neighbours,
        reach=request.reach_um,
        scale=scene.um_per_px,
    )
    with replacing(path) as file:
        graph.save(
            file,
            scene.labels.of_nuclei,
            scene.labels.names,
            um_per_px=(size.x_um, size.y_um),
            feature_source=nuclei_model() if request.features == "detector" else request.features,
        )
    return graph


def _features(
    study: Study, scene: Scene, source: str, normalisation: Normalisation
) -> NDArray[np.float32]:
    count, grid = len(scene.nuclei), study.layers.grid
    features = np.empty((count, 0), np.float32)
    if source == "none":
        return features
    if not count:  # an empty graph still has features of the width that the others have
        task = DescribeNuclei(source, np.zeros((16, 16, 3), np.uint8), scene.xy_px)
        return study.pool.run(task, study.job)
    by_tile = rows_by_tile(grid, scene.xy_px)
    in_tile = [
        (scene.xy_px[rows] - grid.core(tile).corners[:2]) / (grid.step_x, grid.step_y) + grid.halo
        for tile, rows in by_tile.items()
    ]
    normaliser = fit_normaliser(study, scene.nuclei.xy_um, normalisation)
    done = 0
    study.job.emit(Progress("Describing nuclei", done, count))
    with closing(read_tiles(study, list(by_tile), normaliser)) as images:
        tasks = (DescribeNuclei(source, *pair) for pair in zip(images, in_tile, strict=True))
        for rows, part in zip(by_tile.values(), study.pool.map(tasks, study.job), strict=True):
            if not done:
                features = np.empty((count, part.shape[1]), np.float32)
            features[rows] = part
            done += len(rows)
            study.job.emit(Progress("Describing nuclei", done, count))
    return features
