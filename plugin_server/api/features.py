"""GeoJSON features as results hold them."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import pydantic_core

Feature = dict[str, Any]


def to_json(feature: Feature) -> str:
    """Raises on a number that JSON lacks, which the quicker encoder would let through."""
    text = pydantic_core.to_json(feature).decode()
    if "NaN" in text or "Infinity" in text:
        return json.dumps(feature, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text


def texts_of(features: Iterable[Feature]) -> Iterator[str]:
    """Each feature as JSON, without parsing those that are held as text."""
    return features.texts() if isinstance(features, LazyFeatures) else map(to_json, features)


def locked(feature: Feature) -> Feature:
    """A result as it goes into a file or a project: QuPath's brush would reshape an unlocked one.

    The metadata says that the lock is ours, so that a later query may still replace the result.
    Detections, and the user's own regions, are returned as they are.
    """
    properties = feature.get("properties") or {}
    metadata = properties.get("metadata") or {}
    is_result = "slidequery.kind" in metadata
    if not is_result or properties.get("objectType") != "annotation" or "isLocked" in properties:
        return feature
    lock = {"isLocked": True, "metadata": {**metadata, "_slidequery.locked": "true"}}
    return {**feature, "properties": properties | lock}


def locked_texts(features: Iterable[Feature]) -> Iterator[str]:
    """Each feature as JSON, `locked`. Nuclei are too many to parse, and need no lock."""
    for text in texts_of(features):
        yield to_json(locked(pydantic_core.from_json(text))) if '"annotation"' in text else text


class LazyFeatures(Sequence[Feature]):
    """Features made as they are read, because a slide's nuclei would not fit in memory as dicts."""

    @abstractmethod
    def _make(self, index: int) -> Feature: ...

    def texts(self) -> Iterator[str]:
        """Each feature as JSON."""
        return map(to_json, self)

    @overload
    def __getitem__(self, index: int) -> Feature: ...
    @overload
    def __getitem__(self, index: slice) -> list[Feature]: ...
    def __getitem__(self, index: int | slice) -> Feature | list[Feature]:
        chosen = range(len(self))[index]
        return self._make(chosen) if isinstance(chosen, int) else [self._make(i) for i in chosen]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


class JsonFeatures(LazyFeatures):
    """Features kept as the text in which they arrived."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    def __len__(self) -> int:
        return len(self._texts)

    def texts(self) -> Iterator[str]:
        return iter(self._texts)

    def _make(self, index: int) -> Feature:
        feature: Feature = pydantic_core.from_json(self._texts[index])
        return feature
