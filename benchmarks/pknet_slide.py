"""Score both grounders on a labelled slide, and time PKNet with and without cached features.

python ../shared/tools/make_slide.py ../shared/data/brca_m2c test.tiff --split test
python benchmarks/pknet_slide.py test.tiff ../shared/tools/score.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import plugin_server

TARGETS = {
    "lymphocytic infiltrate": "Lymphocyte",
    "tumour cells": "Epithelial",
    "stroma": "Stromal",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slide", type=Path, help="from make_slide.py, with its CSV beside it")
    parser.add_argument("scorer", type=Path, help="score.py")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        output = Path(folder, "found.geojson")
        with plugin_server.connect() as client:
            for expression, target in TARGETS.items():
                for grounder in ("cells", "pknet"):
                    client.find(args.slide, expression, grounder=grounder).save(output)
                    truth = args.slide.with_suffix(".csv")
                    command = [args.scorer, "find", truth, output, "--target", target]
                    scores = json.loads(subprocess.check_output([sys.executable, *command]))
                    print(f"{expression:24}{grounder:7}{scores}")

            client.find(args.slide, "tumour cells", grounder="pknet", all_tiles=True)
            for features in Path(folder).glob("*.zarr/pknet-*/[0-9]*"):
                features.unlink()
            seconds = []
            for expression in ("stroma", "tumour cells"):
                start = time.perf_counter()
                client.find(args.slide, expression, grounder="pknet", all_tiles=True)
                seconds.append(time.perf_counter() - start)
            print(
                f"A second expression is {seconds[0] / seconds[1]:.1f} times as fast as the first"
            )


if __name__ == "__main__":
    main()
