"""Write the annotations of each image of a QuPath project as GeoJSON.

python export_annotations.py project.qpproj exported/
"""

import argparse
import sys

from plugin_server import SlideQueryError
from plugin_server.qupath import export_annotations

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("folder")
    parser.add_argument("--detections", action="store_true", help="detections too, such as nuclei")
    parser.add_argument("--overwrite", action="store_true", help="replace files of your own too")
    args = parser.parse_args()
    try:
        for path in export_annotations(
            args.project, args.folder, detections=args.detections, overwrite=args.overwrite
        ):
            print(path)
    except SlideQueryError as error:
        sys.exit(f"Error: {error}")
