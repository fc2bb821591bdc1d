"""Teaching and searching by example on an indexed slide and a running server, as ratios to R.

PYTHONPATH=.venv/peers python -m benchmarks.teaching_speed DATA [--repeat 6]

R is the time that OpenSlide takes to read the whole slide, as in `benchmarks.speed`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry import mapping

import plugin_server
from benchmarks.serving import serving, summed, timed
from benchmarks.slides import made_slide
from benchmarks.speed import reading

VIEW_PX, EXAMPLE_PX = 4000, 120
"""At 0.5 µm/px these are a view of 4 mm² and an example of 60 µm."""
CLASSES = "Epithelium", "Stroma"


def examples_in(outlines, rng):
    """Ten squares in each of two classes of the built-in map, as a user would draw them."""
    examples = []
    for name in CLASSES:
        own = [f for f in outlines if f["properties"]["classification"]["name"] == name][:40]
        for number in rng.choice(len(own), 10):
            centre = shapely.geometry.shape(own[number]["geometry"]).representative_point()
            square = mapping(centre.buffer(EXAMPLE_PX / 2, cap_style="square"))
            examples.append({"type": "Feature", "geometry": square, "properties": {"name": name}})
    return examples


def measure(client, process, slide, unit):
    rng, width = np.random.default_rng(0), client.describe(slide).width
    corner = max(width - VIEW_PX, 0) // 2
    view = corner, corner, VIEW_PX, VIEW_PX
    outlines = list(client.tissue(slide, region=view).features)

    def teach_and_outline(examples):
        model = client.teach(slide, examples).summary.model
        list(client.tissue(slide, region=view, tissue_model=model).features)

    def search(examples):
        client.find(slide, like=examples[:1])

    def cpu_s():
        return summed(process, lambda member: sum(member.cpu_times()[:2]))

    for what, call in (("Teach and outline 4 mm2", teach_and_outline), ("find --like", search)):
        before = cpu_s()
        first, *later = (timed(call, examples_in(outlines, rng)) for _ in range(4))
        seconds = np.median(later)
        print(
            f"{what}: R/{unit / seconds:.0f} ({seconds:.2f} s; the first time {first:.2f} s; "
            f"{(cpu_s() - before) / 4:.2f} s of the server's CPU)",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--repeat", type=int, default=6, help="6 gives 156 mm2 of tissue")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        slide = made_slide(args.shared, folder / "slide.tiff", args.repeat)
        unit = reading(slide, peers=False)
        print(f"R = {unit:.1f} s", flush=True)
        with (
            serving(folder, folder / "cache") as (at, process),
            plugin_server.connect(at) as client,
        ):
            client.index(slide)
            measure(client, process, slide, unit)


if __name__ == "__main__":
    main()
