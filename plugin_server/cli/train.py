"""`slidequery train` and `slidequery eval grounding`."""

import json
from contextlib import nullcontext
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pknet.config import KnowledgeUse
from plugin_server.cli.console import progress, say
from plugin_server.core.files import check_not_a_slide

if TYPE_CHECKING:
    from pknet.evaluation import Report


class Size(StrEnum):
    PAPER = "paper"
    COMPACT = "compact"


class Precision(StrEnum):
    AUTO = "auto"
    FP32 = "fp32"
    BF16 = "bf16"
    FP16 = "fp16"


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter("it must be a number above 0.")
    return value


Data = Annotated[
    list[Path],
    typer.Argument(help="RefPath .jsonl or .pth files, or QuPath GeoJSON or its folder."),
]
Images = Annotated[
    Path | None, Option(help="The slide, or the folder of images or slides, if not by the data.")
]
Mpp = Annotated[float | None, Option(callback=_positive, help="The images' µm per pixel.")]
NoCrop = Annotated[bool, Option("--no-crop", help="QuPath opened the slides with --no-crop.")]
Descriptions = Annotated[
    bool, Option("--descriptions", help="Prefer an annotation's description to its name.")
]
Complete = Annotated[
    bool, Option("--complete", help="Unmarked tissue near an annotation holds no match.")
]


def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    size: Annotated[
        Size | None, Option(help="paper (the default) needs a GPU; compact trains on a laptop.")
    ] = None,
    init: Annotated[Path | None, Option(help="Go on from these trained weights.")] = None,
    knowledge: Annotated[
        KnowledgeUse | None, Option(help="Rows (a) to (d) of the paper's ablation; default fused.")
    ] = None,
    text_encoder: Annotated[
        str | None, Option(help="Another BERT for the paper size: a hub name or a folder.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="Default: 90; compact 30.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Per device: 8; compact 16.")] = None,
    learning_rate: Annotated[
        float | None, Option(callback=_positive, help="Default: 1e-5; compact 1e-3.")
    ] = None,
    head_learning_rate: Annotated[
        float | None, Option(callback=_positive, help="Another rate for the fusion and heads.")
    ] = None,
    precision: Annotated[Precision, Option(help="auto is mixed on CUDA.")] = Precision.AUTO,
    absent: Annotated[
        float, Option(min=0, max=10, help="Samples with no match, for each with one.")
    ] = 0.25,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes all that is random.")] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on with a stopped run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier result.")] = False,
    images: Images = None,
    mpp: Mpp = None,
    no_crop: NoCrop = False,
    descriptions: Descriptions = False,
    complete: Complete = False,
    aside: Annotated[
        float, Option(min=0, max=0.5, help="The share of slides to score on, and not train on.")
    ] = 0.2,
) -> None:
    """Train PKNet on expressions with boxes. Ctrl-C stops and saves the run.

    For several GPUs: accelerate launch --multi_gpu --no_python slidequery train ...
    """
    from plugin_server.core.settings import load_settings
    from plugin_server.training import grounding as runs
    from plugin_server.training.datasets import AnnotationSource

    changes = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "head_learning_rate": head_learning_rate or learning_rate,
        "precision": precision.value,
        "seed": seed,
    }
    recipe = {name: value for name, value in changes.items() if value is not None}
    start = runs.starting_weights(size is Size.COMPACT if size else None, init)
    check_not_a_slide(output)
    plan = runs.Plan(
        output, start, recipe, knowledge, text_encoder, absent, resume, overwrite, aside
    )
    source = AnnotationSource(data, images, mpp, no_crop, descriptions, complete)
    first = runs.is_first_process()
    with progress() if first else nullcontext(lambda event: None) as show:
        runs.run_training(source, plan, load_settings(), say if first else lambda line: None, show)


def grounding(
    data: Data,
    weights: Annotated[
        Path | None, Option(help="Default: the configured weights, or the shipped ones.")
    ] = None,
    no_knowledge: Annotated[
        bool, Option("--no-knowledge", help="Give the network the expressions alone.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    images: Images = None,
    mpp: Mpp = None,
    no_crop: NoCrop = False,
    descriptions: Descriptions = False,
    complete: Complete = False,
) -> None:
    """Score PKNet as the PathVG paper does, beside a constant box and shuffled text."""
    from pknet.card import read_card
    from plugin_server.core.settings import load_settings
    from plugin_server.training.datasets import AnnotationSource
    from plugin_server.training.grounding import run_scoring

    settings = load_settings()
    card = read_card(weights or settings.weights)
    source = AnnotationSource(data, images, mpp, no_crop, descriptions, complete)
    with progress() as show:
        report = run_scoring(source, card, not no_knowledge, settings, say, show)
    if as_json:
        print(json.dumps({"format_version": 1, "model": card.name, **asdict(report)}))
    else:
        print(card.name, *table(report), sep="\n")


def table(report: "Report") -> list[str]:
    groups = next(iter(report.rows.values()))
    heads = (f"{name}: {score.boxes} boxes" for name, score in groups.items())
    lines = [" " * 14 + "".join(f"{head:>19}" for head in heads)]
    lines.append(" " * 14 + f"{'Acc':>11}{'mIoU':>8}" * len(groups))
    for name, row in report.rows.items():
        cells = (f"{score.accuracy:11.2f}{score.mean_iou:8.2f}" for score in row.values())
        lines.append(f"{name:14}{''.join(cells)}")
    lines.append("Acc counts an IoU above 0.7 at 40×, and above 0.5 otherwise.")
    if report.presence_auroc is not None:
        lines.append(f"Presence AUROC: {report.presence_auroc:.3f} ({report.absent} absent).")
    if report.refused:
        lines.append(
            f"These weights refuse {report.refused} of the samples, which count as misses."
        )
    return lines
