"""The cell graph of part of a slide, written for graph networks."""

import tempfile
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathrag.graph import CellGraph
from pathrag.method import Method, Normalisation
from pathrag.scene import Scene
from plugin_server.api.graph import GraphRequest, GraphSummary
from plugin_server.api.results import Result
from plugin_server.core.geometry import Points, Rgb
from plugin_server.core.jobs import FilePiece, Progress
from plugin_server.errors import AccessError
from plugin_server.models.nuclei import NucleiModel, detector_of
from plugin_server.operations.ask.normalised import fit_normaliser, read_tiles
from plugin_server.operations.ask.scenes import scene_of
from plugin_server.study.study import Study
from plugin_server.workers.task import Worker

_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class DescribeNuclei:
    """Gives the features at `xy_px` in one tile."""

    source: str
    rgb: Rgb
    xy_px: Points
    model: NucleiModel

    def run(self, worker: Worker) -> NDArray[np.float32]:
        from pathrag.features import RESNET_34, ResNetFeatures, detector_features

        if self.source == "detector":
            detector = detector_of(worker, self.model, "float32")
            return detector_features(detector, self.rgb, self.xy_px)
        source = RESNET_34 if self.source == "resnet34" else self.source
        network = worker.model("features", source, lambda: ResNetFeatures(source, worker.device))
        return network(self.rgb, self.xy_px)


def build_graph(study: Study, request: GraphRequest) -> Result[GraphSummary]:
    """Emit the graph of the study's area as an .npz file, with centroids in QuPath's pixels."""
    if request.features not in ("detector", "none") and not study.job.trusted:
        raise AccessError(
            f"A server loads no network for a client, so it cannot give {request.features!r}.",
            remedy="Choose detector or none for {features}, or work without {server}.",
        )
    normalisation = Method.named(normalisation=request.normalisation).normalisation
    size = study.slide.pixel_size
    if request.nuclei is None or request.features == "detector":
        study.require_he()
    scene = scene_of(study, normalisation, measure_tissue=False)
    graph = CellGraph.build(
        scene.xy_px,
        _features(study, scene, request.features, normalisation),
        scene.box,
        neighbours=request.neighbours,
        reach=request.reach_um,
        scale=scene.um_per_px,
    )
    with tempfile.TemporaryFile() as file:
        graph.save(
            file,
            scene.nuclei.classes,
            scene.nuclei.names,
            um_per_px=(size.x_um, size.y_um),
            feature_source=study.nuclei_layer.model.card.version
            if request.features == "detector"
            else request.features,
        )
        file.seek(0)
        while piece := file.read(_PIECE_BYTES):
            study.job.emit(FilePiece(piece))
    count, width = graph.features.shape
    edges, notes = graph.edge_index.shape[1], list(study.notes)
    return Result(GraphSummary(nuclei=count, features=width, edges=edges, coded_notes=notes))


def _features(
    study: Study, scene: Scene, source: str, normalisation: Normalisation
) -> NDArray[np.float32]:
    count, grid = len(scene.nuclei), study.layers.grid
    features = np.empty((count, 0), np.float32)
    if source == "none":
        return features
    model = study.nuclei_layer.model
    if not count:  # an empty graph still has features of the width that the others have
        task = DescribeNuclei(source, np.zeros((16, 16, 3), np.uint8), scene.xy_px, model)
        return study.pool.run(task, study.job)
    by_tile = grid.rows_by_tile(scene.xy_px)
    in_tile = [
        (scene.xy_px[rows] - grid.core(tile).corners[:2]) / (grid.step_x, grid.step_y) + grid.halo
        for tile, rows in by_tile.items()
    ]
    normaliser = fit_normaliser(study, scene.nuclei.xy_um, normalisation)
    done = 0
    study.job.emit(Progress("Describing nuclei", done, count))
    with closing(read_tiles(study, list(by_tile), normaliser)) as images:
        tasks = (DescribeNuclei(source, *pair, model) for pair in zip(images, in_tile, strict=True))
        for rows, part in zip(by_tile.values(), study.pool.map(tasks, study.job), strict=True):
            if not done:
                features = np.empty((count, part.shape[1]), np.float32)
            features[rows] = part
            done += len(rows)
            study.job.emit(Progress("Describing nuclei", done, count))
    return features
