"""A published model's tile probabilities and their time, beside the real `wsinfer` program.

python -m benchmarks.wsinfer_peer DATA WSINFER_ENVIRONMENT [--model FOLDER] [--across 24]
"""

import argparse
import csv
import json
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.serving import COMMAND, timed
from benchmarks.tables import publish
from plugin_server.assets import DEMO_SLIDE

PATCH_PX, MPP = 350, 0.25
REGISTRY = {"models": {"none": {"description": "", "hf_repo_id": "", "hf_revision": ""}}}
"""WSInfer reads a list of the hub's models before it looks at its arguments."""
_ACROSS = 24


def fitted(environment, data, folder):
    script = Path(__file__).with_name("wsinfer_model.py")
    subprocess.run([environment / "bin/python", "-W", "ignore", script, data, folder], check=True)
    return folder


def by_wsinfer(environment, model, slide, work):
    """The probabilities of each tile, by its place, as `wsinfer run` writes them."""
    for folder in ("slides", ".wsinfer-zoo"):
        (work / folder).mkdir(parents=True)
    (work / "slides" / slide.name).symlink_to(slide.resolve())
    (work / ".wsinfer-zoo/wsinfer-zoo-registry.json").write_text(json.dumps(REGISTRY))
    command = [environment / "bin/wsinfer", "run", "-i", work / "slides", "-o", work / "out"]
    command += ["-c", model / "config.json", "-p", model / "torchscript_model.pt"]
    _run(command, HOME=str(work), HF_HUB_OFFLINE="1")
    return _tiles(work / "out/model-outputs-csv" / f"{slide.stem}.csv")


def by_slidequery(model, slide, work):
    """The same from `slidequery tissue --tiles`, with an empty cache."""
    _tissue(model, slide, work, "--tiles", "-o", work / "tiles.csv")
    return _tiles(work / "tiles.csv")


def differences(ours, theirs):
    """The largest difference in probability on each tile that both have."""
    return [
        max(abs(ours[place][name] - value) for name, value in theirs[place].items())
        for place in ours.keys() & theirs.keys()
    ]


def _tissue(model, slide, work, *options):
    command = [*COMMAND, "tissue", slide, "--tissue-model", model, *options]
    _run(command, SLIDEQUERY_CACHE=str(work / "cache"))


def _run(command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])


def _tiles(path):
    with path.open() as file:
        return {
            tuple(int(row[name]) for name in ("minx", "miny", "width", "height")): {
                name: float(value) for name, value in row.items() if name.startswith("prob_")
            }
            for row in csv.DictReader(file)
        }


def _solid_slide(data, path, across):
    """Tissue from edge to edge in whole patches, so that both programs take the same tiles."""
    field = Image.open(min((data / "data/bcss/images").iterdir())).convert("RGB")
    rest = [(0, max(across * PATCH_PX - side, 0)) for side in field.size[::-1]]
    whole = Image.fromarray(np.pad(field, [*rest, (0, 0)], "symmetric"))
    whole = whole.crop((0, 0, across * PATCH_PX, across * PATCH_PX))
    with tifffile.TiffWriter(path) as tiff:
        for downsample in (1, 4, 16):
            tiff.write(
                np.asarray(whole.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                subfiletype=int(downsample > 1),
                resolution=(1e4 / MPP / downsample,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
    return path


def _seconds(call):
    """On the clock, and of the processor in all the processes that it ran."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return np.array([timed(call), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before])


def _compare(name, ours, theirs):
    found, tumour = differences(ours, theirs), [each["prob_Tumor"] for each in theirs.values()]
    print(
        f"{name}: {len(ours)} tiles here, {len(theirs)} in WSInfer, {len(found)} in both; "
        f"largest difference {max(found):.6f}; prob_Tumor {min(tumour):.2f} to {max(tumour):.2f}"
    )
    return max(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("environment", type=Path, help="a virtual environment with wsinfer")
    parser.add_argument("--model", type=Path, help="by default a ResNet-34 is fitted")
    parser.add_argument("--across", type=int, default=_ACROSS, help="tiles along the timed slide")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        model = args.model or fitted(args.environment, args.data, work / "model")
        theirs = by_wsinfer(args.environment, model, DEMO_SLIDE, work / "demo")
        apart = _compare("The demo", by_slidequery(model, DEMO_SLIDE, work / "demo"), theirs)
        slide, tiles = _solid_slide(args.data, work / "solid.tiff", args.across), []
        runs = {
            "wsinfer run": lambda: tiles.append(by_wsinfer(args.environment, model, slide, work)),
            "tissue --tiles": lambda: tiles.append(by_slidequery(model, slide, work)),
            "tissue, with outlines": lambda: _tissue(model, slide, work / "map"),
            "tissue, once indexed": lambda: _tissue(model, slide, work / "map"),
        }
        times = {name: _seconds(run) for name, run in runs.items()}
        apart = max(apart, _compare("The timed slide", *tiles[::-1]))
        for name, (clock, processor) in times.items():
            ratios = times["wsinfer run"] / (clock, processor)
            print(
                f"{name}: {clock:.1f} s, {ratios[0]:.1f} times as fast as WSInfer; "
                f"{processor:.1f} s of the processor, {ratios[1]:.1f} times"
            )
        clock, processor = times["wsinfer run"] / times["tissue --tiles"]
        header = "Largest difference in a tile's probability", "Times as fast", "By processor time"
        row = f"{apart:.6f}", f"{clock:.1f}", f"{processor:.1f}"
        publish("wsinfer", header, [row], write=not args.model and args.across == _ACROSS)


if __name__ == "__main__":
    main()
