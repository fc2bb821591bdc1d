"""Find something on every image of a QuPath project, and add the boxes to it.

python annotate_project.py project.qpproj "dense lymphocytes" --within Tumor
"""

import argparse
import sys

import plugin_server
from plugin_server.qupath import Addition, project_images, read_regions, write_project


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("expression")
    parser.add_argument(
        "--within", nargs="?", const="", metavar="CLASS", help="only in your annotations (of CLASS)"
    )
    parser.add_argument("--server", metavar="HOST:PORT")
    args = parser.parse_args()

    images, regions = project_images(args.project), None
    if args.within is not None:
        regions = read_regions(args.project, classification=args.within or None)
    additions, failed = [], False
    with plugin_server.connect(args.server) as client:
        for image in images:
            roi = None if regions is None else regions[image.id]
            try:
                if roi == []:
                    print(f"{image.name}: no such annotations")
                    continue
                if image.problem or image.path is None:
                    raise plugin_server.SlideQueryError(image.problem)
                result = client.find(
                    image.path, args.expression, roi=roi, no_crop=image.no_crop, mpp=image.mpp
                )
            except plugin_server.SlideQueryError as error:
                print(f"{image.name}: {error}", file=sys.stderr)
                failed = True
                continue
            unused = "".join(f'; "{word}" was not used' for word in result.summary.unused)
            print(f"{image.name}: {result.summary.hits} found{unused}")
            additions.append(Addition(image, result.features))
    print(write_project(args.project, additions))
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except plugin_server.SlideQueryError as error:
        sys.exit(f"Error: {error}")
