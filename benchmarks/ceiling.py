"""Tiles a second with networks that cost nothing: what no number of GPUs could get past.

python -m benchmarks.ceiling DATA

One real tile's outputs stand in for every tile's, so that placing and storing cost what they do.
"""

import argparse
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.slides import made_slide
from benchmarks.tables import publish
from plugin_server.api.requests import SlideRequest
from plugin_server.core.jobs import Job
from plugin_server.core.settings import load_settings
from plugin_server.engine import Engine
from plugin_server.index.filling import Filling
from plugin_server.slides.tiles import Tile


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        measure(made_slide(parser.parse_args().data, Path(folder, "slide.tiff"), 3), folder)


def measure(slide, cache):
    with (
        closing(Engine(load_settings(cache=cache))) as engine,
        engine.study(SlideRequest(slide=str(slide)), Job(trusted=True)) as study,
    ):
        real_run, outputs = engine.pool.run, []

        def at_no_cost(tasks, job):
            for together in tasks:
                outputs[:] = outputs or [found[0] for found in real_run(together, job)]
                nuclei, tissue = together.tasks
                cells = (outputs[1][: len(rgb) // 8, : rgb.shape[1] // 8] for rgb in tissue.images)
                yield [[outputs[0]] * len(nuclei.images), list(cells)]

        real_stored, storing = Filling._stored, []

        def stored(filling, loaded):
            start = time.thread_time()
            filled = real_stored(filling, loaded)
            storing.append(time.thread_time() - start)
            return filled

        engine.pool.map, Filling._stored = at_no_cost, stored
        layers = study.ground_layer, study.quality_layer, study.nuclei_layer, study.tissue_layer
        study.index_use.fill(layers, [Tile(0, 0)])
        start, own_start = time.perf_counter(), time.thread_time()
        study.layers.fill(*layers)
        seconds, own = time.perf_counter() - start, time.thread_time() - own_start
        count = len(study.layers.tiles) - 1
    spent = {
        f"All of it, on {os.cpu_count()} cores that also decode": seconds,
        "Each of up to four threads that place and store": sum(storing[1:]),
        "The one thread that hands out the work": own,
    }
    rows = [(name, f"{count / each:,.0f}") for name, each in spent.items()]
    publish("ceiling", ("With networks that cost nothing", "Tiles a second"), rows)


if __name__ == "__main__":
    main()
