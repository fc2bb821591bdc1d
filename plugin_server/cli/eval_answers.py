"""`slidequery eval answers`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from plugin_server.cli.ask import Normalisation, Reasoner, Vlm
from plugin_server.cli.console import progress, write
from plugin_server.cli.one_slide import Overwrite
from plugin_server.core.outputs import check_outputs
from plugin_server.errors import UnavailableError


def answers(
    data: Annotated[
        Path, typer.Argument(help="PathVQA's folder, or one of ARCH-Open's *_qa_pairs.json.")
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", help="The run's folder. An earlier run is continued.")
    ],
    vlm: Vlm = None,
    reasoner: Reasoner = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            help="A row to score, such as answer:question:3. Without any, the paper's nine.",
            metavar="MODE:RETRIEVAL[:N]",
        ),
    ] = None,
    images: Annotated[Path | None, typer.Option(help="The images' folder, if elsewhere.")] = None,
    split: Annotated[str, typer.Option(help="Of PathVQA: train, val or test.")] = "test",
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first N questions.")] = None,
    stain_check: Annotated[
        bool, typer.Option("--stain-check", help="Tell H&E by colour too, not only by nuclei.")
    ] = False,
    normalisation: Normalisation = None,
    overwrite: Overwrite = False,
) -> None:
    """Score Path-RAG on PathVQA or ARCH-Open, and print the paper's tables."""
    from pathrag.evaluation.datasets import read_examples
    from pathrag.evaluation.run import PAPER_TABLES
    from plugin_server.core.jobs import Job
    from plugin_server.core.settings import load_settings
    from plugin_server.engine import Engine
    from plugin_server.training.answers import Choices, evaluate

    check_outputs(output / "report.md", overwrite=overwrite)
    examples = read_examples(data, split, images)[:limit]
    choices = Choices(
        variants=variant or PAPER_TABLES,
        vlm=vlm or "",
        reasoner=reasoner or "",
        normalisation=normalisation or "",
        stain_check=stain_check,
    )
    with closing(Engine(load_settings())) as engine, progress() as show:
        job = Job(show, trusted=True)
        tables, failures = evaluate(examples, output, choices, engine, job)
    write(tables)
    if failures:
        raise UnavailableError(
            f"{len(failures)} answers failed and are left out; run this again to retry them. "
            f"The first: {failures[0]}"
        )
