"""Teach a model of tissue, or of cell types, from the examples in a whole QuPath project.

python teach_project.py project.qpproj keratin
python teach_project.py project.qpproj plasma --cells

The model is kept in the project, where the window lists it and headless scripts know it as
model=project:keratin or cell_model=project:plasma.
"""

import argparse
from pathlib import Path

from project_loop import exit_with

import plugin_server


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("name")
    parser.add_argument("--cells", action="store_true", help="from points on nuclei")
    parser.add_argument("--corrects", default="", help="a built-in map to correct, as in default")
    parser.add_argument("--replace", action="store_true", help="overwrite a model of that name")
    parser.add_argument("--server", metavar="HOST:PORT")
    args = parser.parse_args()

    folder = args.project if args.project.is_dir() else args.project.parent
    folder /= "classifiers/slidequery/cells" if args.cells else "classifiers/slidequery"
    file = folder / f"{args.name}.safetensors"
    if file.exists() and not args.replace:
        parser.error(f"{file} exists: choose another name, or give --replace")
    with plugin_server.connect(args.server) as client:
        taught = client.teach(args.project, cells=args.cells, corrects=args.corrects, output=file)
    summary = taught.summary
    print(*summary.report, *summary.notes, f"Wrote {file}", sep="\n")
    return 0


if __name__ == "__main__":
    exit_with(main)
