"""Make a QuPath project of slides and their results, or add them to one.

python create_project.py new/project.qpproj a.svs a.geojson b.svs c.svs c1.geojson c2.geojson
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from plugin_server import SlideQueryError
from plugin_server.qupath import Addition, write_project


def features_in(path: Path) -> list[dict[str, Any]]:
    try:
        content = json.loads(path.read_bytes())
        return content if isinstance(content, list) else list(content.get("features", [content]))
    except (OSError, ValueError, AttributeError, TypeError) as error:
        sys.exit(f"Error: Cannot read {path} as GeoJSON ({error}). Give a UTF-8 result file.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("files", nargs="+", type=Path, help="each slide, then its GeoJSON files")
    parser.add_argument("--no-crop", action="store_true", help="the results were made with it")
    args = parser.parse_args()

    additions: list[Addition] = []
    for path in args.files:
        if path.suffix.lower() not in (".geojson", ".json"):
            additions.append(Addition(path, no_crop=args.no_crop))
        elif additions:
            additions.append(Addition(additions[-1].slide, features_in(path), args.no_crop))
        else:
            parser.error(f"give the slide of {path} before it")
    print(write_project(args.project, additions))


if __name__ == "__main__":
    try:
        main()
    except SlideQueryError as error:
        sys.exit(f"Error: {error}")
