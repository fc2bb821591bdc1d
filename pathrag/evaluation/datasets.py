"""Reading PathVQA and ARCH-Open as they are published.

PathVQA is a folder with `qas/test/test_qa.pkl` and `images/test/`, or Hugging Face's Parquet files.
ARCH-Open is `pubmed_qa_pairs.json` or `textbook_qa_pairs.json`, beside ARCH's `pubmed_set/images`
or `books_set/images`. The layouts follow the code and README of embedded-robotics/path-rag.
"""

import hashlib
import io
import json
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from PIL import Image

from pathrag.errors import PathRagError
from pathrag.scene import Rgb

_LAYOUTS = (
    "Give PathVQA's folder (with qas/ and images/) or its .parquet files' folder, or ARCH-Open's "
    "pubmed_qa_pairs.json or textbook_qa_pairs.json."
)
_PICTURES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"}


class DatasetError(PathRagError):
    """A set of questions cannot be read."""


@dataclass(frozen=True)
class QuestionExample:
    image: str
    """Its name within the set."""
    question: str
    reference: str
    source: Path | bytes = field(repr=False)

    def pixels(self) -> Rgb:
        source = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source
        try:
            with Image.open(source) as picture:
                return np.asarray(picture.convert("RGB"))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise DatasetError(
                f"Cannot read the image {self.image}: {error}. Download it again."
            ) from error


def read_examples(
    path: Path, split: str = "test", images: Path | None = None
) -> list[QuestionExample]:
    """The open-ended questions of the set at `path`, in its order. `split` is for PathVQA."""
    if not path.exists():
        raise DatasetError(f"There is no {path}. {_LAYOUTS}")
    try:
        examples = list(_examples(path, split, images))
    except KeyError as error:
        raise DatasetError(f"A record of {path} has no field {error}. {_LAYOUTS}") from error
    except (OSError, ValueError, TypeError, AttributeError, EOFError, pickle.PickleError) as error:
        raise DatasetError(f"Cannot read {path}: {error}. {_LAYOUTS}") from error
    if not examples:
        raise DatasetError(f"{path} holds no open-ended question. {_LAYOUTS}")
    return examples


def _examples(path: Path, split: str, images: Path | None) -> Iterator[QuestionExample]:
    if path.suffix.lower() == ".json":
        return _arch_open(path, images)
    if path.is_file():
        found = [path]
    else:
        short = "val" if split.startswith("val") else split
        patterns = (
            f"qas/{short}/{short}_qa.pkl",
            f"pvqa/qas/{short}/{short}_qa.pkl",
            f"{short}*.parquet",
            f"data/{short}*.parquet",
        )
        found = next(filter(None, (sorted(path.glob(pattern)) for pattern in patterns)), [])
    if not found or found[0].suffix not in (".pkl", ".parquet"):
        raise DatasetError(f"{path} holds no {split} split of a known layout. {_LAYOUTS}")
    every = _pickled(found[0], images) if found[0].suffix == ".pkl" else _parquet(found)
    return (example for example in every if example.reference not in ("yes", "no"))


class _PlainUnpickler(pickle.Unpickler):
    """Lists, dicts and strings only, so that a downloaded file cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only plain data is read")


def _pickled(path: Path, images: Path | None) -> Iterator[QuestionExample]:
    folder = images or path.resolve().parent / ".." / ".." / "images" / path.resolve().parent.name
    pictures = _Pictures(folder.resolve())
    for record in _PlainUnpickler(io.BytesIO(path.read_bytes())).load():
        name = record["image"]
        yield QuestionExample(
            name, _text(record["question"]), _text(record["answer"]), pictures[name]
        )


def _parquet(paths: list[Path]) -> Iterator[QuestionExample]:
    from pyarrow import parquet

    @cache  # an image is repeated for each of its questions, and need be held only once
    def named(data: bytes) -> tuple[str, bytes]:
        return hashlib.sha256(data).hexdigest()[:16], data

    for path in paths:
        for batch in parquet.ParquetFile(path).iter_batches(64):
            for record in batch.to_pylist():
                name, data = named(record["image"]["bytes"])
                yield QuestionExample(
                    name, _text(record["question"]), _text(record["answer"]), data
                )


def _arch_open(path: Path, images: Path | None) -> Iterator[QuestionExample]:
    records = json.loads(path.read_bytes())
    if not isinstance(records, list):
        raise ValueError("it is not a list of figures")
    part = "books_set" if records and "figure_id" in records[0] else "pubmed_set"
    here = path.resolve().parent
    roots = [images] if images else [here, here / "arch", here.parent / "arch"]
    places = [root / inner for inner in (f"{part}/images", "images") for root in roots]
    pictures = _Pictures(next((place for place in places if place.is_dir()), images or places[0]))
    for record in records:
        name = record["uuid"]
        for number in dict.fromkeys(re.findall(r"\b(?:Question|Answer)_(\d+)", " ".join(record))):
            question, reference = (record[f"{kind}_{number}"] for kind in ("Question", "Answer"))
            yield QuestionExample(name, _text(question), _text(reference), pictures[name])


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"a question or an answer is {value!r}, not text")
    return str(value)


class _Pictures:
    """The images of a folder, by their names without endings."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        files = sorted(folder.glob("*"))
        self._paths = {path.stem: path for path in files if path.suffix.lower() in _PICTURES}

    def __getitem__(self, name: str) -> Path:
        if name not in self._paths:
            raise DatasetError(
                f"There is no image {name} in {self._folder}. Give their folder with --images."
            )
        return self._paths[name]
