"""Scores nuclei and the Ki-67 index on `bcdata_ki67`, beside a threshold and watershed.

    python -m benchmarks.immunostain DATA [--split train]

Each field is read as a slide of its own at 0.25 µm/px, as a user would give it. The set marks
tumour nuclei only, so any other nucleus that is found counts as an error.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

import plugin_server
from benchmarks.tables import publish
from pathrag.immunostain.colours import estimate_vectors
from pathrag.immunostain.scores import THRESHOLDS

MPP, MATCH_UM = 0.25, 6
WATERSHED = 0.08, 1.25, 4, 10
"""Its least density, smoothing in µm, spacing in µm and least area in µm², chosen on `train`."""


def watershed(rgb, settings=WATERSHED):
    """Centres in µm, and whether each is positive, from the sum of the two stains."""
    least, smoothing_um, spacing_um, least_um2 = settings
    vectors = estimate_vectors(rgb.reshape(-1, 3))
    haematoxylin, dab = vectors.unmixed(vectors.densities(rgb))
    smooth = ndimage.gaussian_filter(haematoxylin + dab, smoothing_um / MPP)
    mask = smooth > least
    seeds, _ = ndimage.label(mask & (smooth == ndimage.maximum_filter(smooth, spacing_um / MPP)))
    # The watershed of the distance to the seeds gives each pixel to its nearest.
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    labels = seeds[tuple(nearest)] * (mask & (distance * MPP < 4))
    numbers = np.flatnonzero(np.bincount(labels.ravel())[1:] * MPP**2 >= least_um2) + 1
    centres = np.reshape(ndimage.center_of_mass(mask, labels, numbers), (-1, 2))[:, ::-1] * MPP
    return centres, np.mean(ndimage.mean(dab, labels, numbers) >= THRESHOLDS[0])


def slidequery(client, path):
    """Centres in µm, and the row's `positive_share`."""
    options = {"marker": "Ki-67", "mpp": MPP}
    [row] = client.measure(path, **options).summary.rows
    return client.nuclei(path, **options).features.nuclei.xy_um, row["positive_share"]


def fields(folder, split):
    """The file of each field, its marked centres in µm, and which of them are positive."""
    with (folder / "index.csv").open() as index, (folder / "nuclei.csv").open() as nuclei:
        names = [row["image"] for row in csv.DictReader(index) if row["split"] == split]
        marks = list(csv.DictReader(nuclei))
    for name in names:
        own = [row for row in marks if row["image"] == name]
        xy_um = np.array([[float(row["x"]), float(row["y"])] for row in own]) * MPP
        positive = np.array([row["class"] == "ki67_positive" for row in own])
        yield next((folder / "images").glob(f"{name}.*")), xy_um, positive


def row_of(name, marked, results):
    """A line of the table. A field without an index is left out of the errors."""
    matched = found = truth = 0
    errors = []
    for (_, xy_um, positive), (centres, share) in zip(marked, results, strict=True):
        near = csr_array(cdist(xy_um, centres) <= MATCH_UM)
        matched += (maximum_bipartite_matching(near) >= 0).sum()
        found, truth = found + len(centres), truth + len(xy_um)
        errors += [] if share is None else [100 * (share - positive.mean())]
    sizes, f1 = np.abs(errors), 2 * matched / (found + truth)
    scored = f"{len(errors)} of {len(marked)}"
    return name, f"{f1:.3f}", scored, f"{sizes.mean():.1f}", f"{sizes.max():.1f}"


def scan_row(client, path):
    """A line of the table of the two scanners."""
    [row] = client.measure(path, marker="Ki-67").summary.rows
    share, score = row["positive_share"], row["h_score"]
    return f"`{path.name.partition('.')[0]}`", row["nuclei"], f"{share:.1%}", f"{score:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["train", "test"], default="test")
    args = parser.parse_args()
    marked = list(fields(args.data / "data/immunostains/bcdata_ki67", args.split))
    paths = [path for path, *_ in marked]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SLIDEQUERY_CACHE"] = cache
        with plugin_server.connect() as client:
            ours = [slidequery(client, path) for path in paths]
            scans = sorted((args.data / "data/slides").glob("os2_ki67_*"))
            scanners = [scan_row(client, path) for path in scans]
    plain = [watershed(np.asarray(Image.open(path).convert("RGB"))) for path in paths]
    rows = row_of("slidequery", marked, ours), row_of("Threshold and watershed", marked, plain)
    header = "Method", "Detection F1", "Fields with an index", "Mean error, points", "Worst"
    write = args.split == "test"
    publish("immunostain", header, rows, write=write)
    publish("scanners", ("Scan", "Nuclei", "Ki-67 index", "H-score"), scanners, write=write)


if __name__ == "__main__":
    main()
