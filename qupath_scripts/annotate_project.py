"""Find something on every image of a QuPath project, and add the regions to it.

python annotate_project.py project.qpproj "dense lymphocytes" --within Tumor --shape outline
python annotate_project.py project.qpproj --like Necrosis
"""

from pathlib import Path
from typing import Any

from project_loop import Done, exit_with, project_parser, run_on_project

from plugin_server import Client
from plugin_server.qupath import ProjectImage, read_regions


def main() -> int:
    parser = project_parser(__doc__)
    parser.add_argument("expression", nargs="?", default="")
    parser.add_argument(
        "--like", metavar="CLASS", help="what looks like each image's own annotations of CLASS"
    )
    parser.add_argument("--shape", choices=["box", "outline"], default="box")
    args = parser.parse_intermixed_args()
    if bool(args.expression) == bool(args.like):
        parser.error("give either an expression or --like")
    examples = read_regions(args.project, classification=args.like) if args.like else {}

    def find(
        client: Client, slide: Path, image: ProjectImage, options: dict[str, Any]
    ) -> Done | None:
        like = examples.get(image.id)
        if like == []:
            return None
        result = client.find(slide, args.expression, like=like, shape=args.shape, **options)
        unused = "".join(f'; "{word}" was not used' for word in result.summary.unused)
        sought = {"like": f"class:{args.like}", "model": ""} if like else {"text": args.expression}
        step = "like" if like else "find", sought | {"shape": args.shape}
        return Done(result.features, f"{result.summary.hits} found{unused}", step)

    return run_on_project(args, find)


if __name__ == "__main__":
    exit_with(main)
