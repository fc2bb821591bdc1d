"""`measure` against labelled areas and nuclei, and its time for a slide and for many cores.

python -m benchmarks.measure accuracy DATA
python -m benchmarks.measure speed SLIDE

DATA is the folder that holds `data` and `tools`.
"""

import argparse
import csv
import math
import os
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import plugin_server
from benchmarks.accuracy import tool
from benchmarks.tables import publish

LABEL_PX = 4
"""The side, in the slide's pixels, of a pixel of the labels that `tissue.py make` writes."""
EPITHELIUM, STROMA = (1, 2), (3,)


def outline_of(mask):
    """The exact outline of the pixels of `mask`, from the runs in each of its rows."""
    rows, edges = np.nonzero(np.diff(np.pad(mask, ((0, 0), (1, 1))).astype(np.int8)))
    runs = shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)
    return shapely.transform(shapely.union_all(runs).simplify(0), lambda xy: xy * LABEL_PX)


def areas(client, data, folder):
    for name in ("bcss", "wsss4luad"):
        slide = folder / f"{name}.tiff"
        tool(data, "tissue.py", "make", data / "data" / name, slide, "--split", "test")
        labels = np.asarray(Image.open(slide.with_suffix(".labels.png")))
        (row,) = client.measure(slide, roi=outline_of(labels > 0)).summary.rows
        # Neither set has a label for lymphoid tissue, so both count it as stroma.
        for kind, ids, found in (
            ("Area of epithelium", EPITHELIUM, row["epithelium_mm2"]),
            ("Area of stroma", STROMA, row["stroma_mm2"] + row["immune_cells_mm2"]),
        ):
            labelled = np.isin(labels, ids).sum() * (LABEL_PX * 0.5) ** 2 / 1e6
            print(f"{name}, {kind}: {found:.3f} mm² measured, {labelled:.3f} labelled", flush=True)
            yield kind, f"`{name}`", f"{found / labelled - 1:+.0%}", ""


def correlations(client, data):
    folder = data / "data" / "brca_m2c"
    with (folder / "index.csv").open(newline="") as file:
        fields = [row["image"] for row in csv.DictReader(file) if row["split"] == "test"]
    counts = defaultdict(Counter)
    with (folder / "nuclei.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            counts[row["image"]][row["class"]] += 1
    pairs = defaultdict(list)
    for field in fields:
        (row,) = client.measure(next(folder.glob(f"images/{field}.*")), mpp=0.5).summary.rows
        labelled = counts[field]
        share = labelled["tumour_or_epithelial"] / labelled.total()
        pairs["Cellularity"].append((row["epithelium_cellularity"], share))
        density = labelled["lymphocyte"] / row["region_mm2"]
        pairs["Lymphocytes a mm²"].append((row["lymphocyte_per_mm2"], density))
    for name, values in pairs.items():
        found, labelled = np.transpose([each for each in values if each[0] is not None])
        print(f"{name}: means of {found.mean():.3g} measured, {labelled.mean():.3g} labelled")
        error, r = found.mean() / labelled.mean() - 1, np.corrcoef(found, labelled)[0, 1]
        where = f"`brca_m2c`, {len(found)} of {len(fields)} fields"
        yield name, where, f"{error:+.0%}", f"{r:.2f}"


def cores(info, count):
    """Round cores, as QuPath exports them, on a grid over the slide."""
    across = math.ceil(math.sqrt(count))
    pitch = min(info.width, info.height) / across
    centres = [((n % across + 0.5) * pitch, (n // across + 0.5) * pitch) for n in range(count)]
    return [shapely.Point(centre).buffer(0.42 * pitch, quad_segs=16) for centre in centres]


def speed(client, slide, folder):
    def timed(**options):
        times = []
        for _ in range(4):  # the first may have to index the slide
            wall, cpu = time.perf_counter(), time.process_time()
            summary = client.measure(slide, **options).summary
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
        return *np.min(times, axis=0), summary

    whole, whole_cpu, summary = timed()
    (row,) = summary.rows
    print(f"{row['tissue_mm2']:.0f} mm² of tissue and {row['nuclei']:,} nuclei")
    print(f"The whole slide: {whole:.2f} s ({whole_cpu:.2f} s of CPU)")
    for count in (20, 200, 2000):
        roi = folder / "cores.geojson"
        roi.write_text(f"[{','.join(shapely.to_geojson(cores(client.describe(slide), count)))}]")
        wall, cpu, _ = timed(roi=roi, each=True)
        ratios = f"{wall / whole:.1f} times that ({cpu / whole_cpu:.1f} by CPU)"
        print(f"{count} cores: {wall:.2f} s, {ratios}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=("accuracy", "speed"))
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.task == "accuracy":
            os.environ["SLIDEQUERY_CACHE"] = folder
        with plugin_server.connect() as client:
            if args.task == "speed":
                speed(client, args.path, Path(folder))
            else:
                rows = *areas(client, args.path, Path(folder)), *correlations(client, args.path)
                publish("measure", ("Figure", "Set", "Error", "Correlation"), rows)


if __name__ == "__main__":
    main()
