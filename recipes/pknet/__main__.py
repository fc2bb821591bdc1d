"""Trains the shipped PKNet. docs/pknet-model.md gives the order of the stages.

train     trains on every case; run again, it goes on from its last network
validate  trains without each third of the cases in turn, and keeps the hits on that third
judge     writes WORK/to-judge: a sample of those hits, if they have no verdict in labels/hits.csv
ship      writes WORK/structures.safetensors: the network of `train`, with the record of those hits
ablate    repeats the paper's ablation, on structures whose names are kept out of training
"""

import argparse
import logging
import pickle
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pathrag.tissue import CURRENT_FEATURES
from pknet.card import read_card
from pknet.checkpoint import read_network, write_network
from pknet.config import SHIPPED_WEIGHTS, KnowledgeUse, compact
from pknet.coverage import Coverage, Record, words_of
from pknet.networks import hub
from pknet.networks.paper import PKNet
from recipes.pknet.batches import BatchMaker
from recipes.pknet.fields import Field, read_swept_fields, read_training_fields
from recipes.pknet.fitting import fit
from recipes.pknet.hits import UNSURE, Hit, read_hits, sampled, with_verdicts, write_for_judging
from recipes.pknet.scoring import JudgedHit, box_scores, judged_hits, mark_scores, swept_hits
from recipes.pknet.subjects import subjects
from recipes.pknet.truth import Truth, truths
from recipes.tissue.look import add_folders
from recipes.tissue.sources import Sources

_STEPS = {"train": 5_000, "validate": 3_000, "judge": 0, "ship": 0, "ablate": 800}
_FOLDS, _SEEDS = 3, 3
_SAMPLE = 160
"""The most hits of a subject that its record rests on."""
_STRICTER = 0.6, 0.7, 0.8
"""The least confidences that are tried for a subject that is not reliable at the usual one."""
_TRAINED = "pknet-trained.safetensors"
_UNNAMED = "nerve", "artery", "lymphoid aggregate", "glomerulus", "crypt", "hepatocytes"
_CONFIG = compact(CURRENT_FEATURES.version, CURRENT_FEATURES.width)


class Recipe:
    """The stages share the fields, and one text encoder with what it made of each sentence."""

    def __init__(self, sources: Sources, steps: int, work: Path) -> None:
        self._sources, self._steps, self._work = sources, steps, work
        self._swept = read_swept_fields(sources, work)
        self._fields = read_training_fields(sources, work, self._swept)
        self._truths = truths(self._fields)
        self._bert = hub.pretrained_bert(_CONFIG.text_encoder, _CONFIG.text_revision)

    def train(self) -> None:
        """Writes the network, which has no record yet."""
        path = self._work / _TRAINED
        earlier = read_card(path) if path.exists() else None
        network = read_network(earlier) if earlier else self._network(0)
        done = earlier.details["training"]["steps"] if earlier else 0
        fit(network, BatchMaker(self._fields, self._truths, done), self._steps)
        write_network(network, path, {"steps": done + self._steps, "fields": len(self._fields)})

    def validate(self, folds: Sequence[int]) -> None:
        """Writes the hits in the labelled views and in the swept squares of these thirds."""
        for fold in folds:
            network = self._network(0)
            fit(network, BatchMaker(*self._part(fold, False), 0), self._steps)
            write_network(network, self._work / f"pknet-fold-{fold}.safetensors", {})
            unseen = self._part(fold, True)[0]
            print(f"Third {fold}:", box_scores(network, unseen), mark_scores(network, unseen))
            squares = [field for field in self._swept if _fold_of(field) == fold]
            in_views = judged_hits(network, *self._part(fold, True))
            in_squares = swept_hits(network, squares, _CONFIG.threshold)
            self._hits_file(fold).write_bytes(pickle.dumps((in_views, in_squares)))

    def judge(self) -> None:
        """Writes sheets and a table. Fill in its verdicts, and add it to `labels/hits.csv`."""
        waiting = [hit for hit in self._hits()[1] if not hit.verdict]
        write_for_judging(waiting, self._sources, self._work / "to-judge")
        print(f"{len(waiting)} hits need a verdict.")

    def ship(self) -> None:
        """Prints the record of each subject too."""
        hits, sample = self._hits()
        if not all(hit.verdict for hit in sample):
            raise SystemExit("Some hits have no verdict. Run the stage judge, and give them one.")
        for hit in (each for each in sample if each.verdict != UNSURE):
            hits[hit.subject].append(JudgedHit(hit.confidence, hit.is_right))
        coverage = coverage_of(hits, BatchMaker(self._fields, self._truths, 0).expressions)
        for name, record in coverage.subjects.items():
            print(
                f"{name}: {record.right} of {record.hits} from {record.least_confidence or 'usual'}"
            )
        card = read_card(self._work / _TRAINED)
        network, training = read_network(card), card.details["training"]
        network.config = _CONFIG
        facts = coverage.model_dump() | {"words": sorted(coverage.words)}
        write_network(network, self._work / SHIPPED_WEIGHTS.name, training, coverage=facts)

    def ablate(self) -> None:
        """One visual branch serves every row and seed. All else is trained anew for each."""
        first = self._network(0)
        fit(first, BatchMaker(self._fields, self._truths, 0, _UNNAMED), self._steps)
        for use in KnowledgeUse:
            scores = []
            for seed in range(1, _SEEDS + 1):
                network = self._network(seed, use)
                network.visual = first.visual.requires_grad_(False)
                batches = BatchMaker(self._fields, self._truths, seed, _UNNAMED)
                fit(network, batches, self._steps // 4)
                scores.append(box_scores(network, self._fields, _UNNAMED))
            columns = (
                f"{np.mean(each):.3g} ({min(each):.3g} to {max(each):.3g})"
                for each in list(zip(*scores, strict=True))[:2]
            )
            print(f"| {use} | {' | '.join(columns)} | {scores[0].boxes} |", flush=True)

    def _network(self, seed: int, knowledge: KnowledgeUse = KnowledgeUse.FUSED) -> PKNet:
        torch.manual_seed(seed)
        return PKNet(replace(_CONFIG, knowledge=knowledge), self._bert)

    def _part(self, fold: int, within: bool) -> tuple[list[Field], list[Truth]]:
        kept = [n for n, field in enumerate(self._fields) if (_fold_of(field) == fold) == within]
        return [self._fields[n] for n in kept], [self._truths[n] for n in kept]

    def _hits(self) -> tuple[dict[str, list[JudgedHit]], list[Hit]]:
        """Those of tissues, which the marks judge, and a sample of those of structures."""
        of_tissues: dict[str, list[JudgedHit]] = defaultdict(list)
        of_structures = []
        for fold in range(_FOLDS):
            in_views, in_squares = pickle.loads(self._hits_file(fold).read_bytes())
            of_structures += in_squares
            for name, own in in_views.items():
                of_tissues[name] += own if subjects()[name].plain else []
        return of_tissues, with_verdicts(sampled(of_structures, _SAMPLE), read_hits())

    def _hits_file(self, fold: int) -> Path:
        return self._work / f"pknet-hits-{fold}.pickle"


def _fold_of(field: Field) -> int:
    return zlib.crc32(field.case.encode()) % _FOLDS


def coverage_of(hits: dict[str, list[JudgedHit]], expressions: set[str]) -> Coverage:
    """From the hits of each subject on cases left out, and the expressions of training."""
    records = {}
    for name, own in hits.items():
        subject, tried = subjects()[name], []
        for least in (0, *_STRICTER):
            shown = [
                each.is_right for each in own if each.confidence >= (least or _CONFIG.threshold)
            ]
            terms = subject.glossary_terms
            tried.append(Record(terms, len(shown), sum(shown), subject.plain, least))
        records[name] = next((each for each in tried if each.is_reliable), tried[0])
    return Coverage(subjects=records, words=frozenset().union(*map(words_of, expressions)))


def main() -> None:
    """Runs one stage."""
    parser = argparse.ArgumentParser(
        "python -m recipes.pknet",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stage", choices=_STEPS)
    parser.add_argument("--steps", type=int, help="of each training")
    parser.add_argument("--folds", type=int, nargs="+", default=range(_FOLDS), help="to validate")
    add_folders(parser)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("recipes").setLevel(logging.INFO)
    torch.set_flush_denormal(True)
    stage, work = arguments.stage, arguments.work
    work.mkdir(parents=True, exist_ok=True)
    try:
        sources = Sources(arguments.data, arguments.clones)
        recipe = Recipe(sources, arguments.steps or _STEPS[stage], work)
        if stage == "validate":
            recipe.validate(arguments.folds)
        else:
            getattr(recipe, stage)()
    except FileNotFoundError as error:
        parser.error(f"{error} docs/pknet-model.md lists the sources and the stages.")


if __name__ == "__main__":
    main()
