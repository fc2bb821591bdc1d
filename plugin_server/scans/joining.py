"""Adding a command's slides, queries and settings to what a run already holds."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from plugin_server.errors import RequestError
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.records import Manifest, Setting, SlideEntry, file_name


def joined(folder: RunFolder, wanted: Manifest, notes: list[str]) -> Manifest:
    """The run's manifest with `wanted` in it. Nothing that has a finished result is dropped."""
    old = folder.manifest() if folder.exists else Manifest()

    @cache
    def answered() -> set[str]:
        outcomes = (outcome for _, outcome in folder.outcomes(old))
        return {query.id for outcome in outcomes for query in old.queries if outcome.is_done(query)}

    asked = {query.id: query for query in wanted.queries}
    kept = {q.id: q for q in old.queries if q.id in asked or q.id in answered()}
    if earlier := [f'"{query.text}"' for id, query in kept.items() if id not in asked]:
        notes.append(f"The run's earlier queries stay in it: {', '.join(earlier)}.")
    queries = list(kept.values()) + [query for id, query in asked.items() if id not in kept]
    queries = [q.model_copy(update={"columns": asked.get(q.id, q).columns}) for q in queries]
    groups = {"slides", *(query.kind for query in queries)}
    settings = {group: values for group, values in wanted.settings.items() if group in groups}
    models = {id: model for id, model in old.models.items() if id in kept}
    for group in settings.keys() & old.settings.keys():
        if changes := list(_changes(group, old.settings[group], settings[group])):
            affected = {query.id for query in old.queries if group in ("slides", query.kind)}
            if affected & answered():
                raise RequestError(
                    f"{folder.path} holds results made with other settings: {'; '.join(changes)}. "
                    "Use the same settings, or scan into a new folder: slides stay indexed."
                )
            models = {id: model for id, model in models.items() if id not in affected}
    slides = _slides(folder, old, wanted.slides, notes)
    return Manifest(settings=settings, models=models, queries=queries, slides=slides)


def _changes(group: str, old: dict[str, Setting], new: dict[str, Setting]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        was, now = old.get(name), new.get(name)
        # Turning one of these on affects only unindexed slides, which are then scanned again.
        harmless = group == "slides" and name in ("mpp", "assume_he") and not was
        if was != now and not harmless:
            yield f"{name} was {_shown(was)} and is now {_shown(now)}"


def _shown(value: Setting) -> str:
    return "not set" if value in (None, "") else str(value)


def _slides(
    folder: RunFolder, old: Manifest, wanted: list[SlideEntry], notes: list[str]
) -> list[SlideEntry]:
    """Earlier slides keep their place, name and folder."""
    slides = {entry.id: entry for entry in old.slides}
    by_key = {entry.key: entry for entry in old.slides}
    by_name = {entry.name: entry for entry in old.slides}
    keys, present = {entry.key for entry in wanted}, set()
    for entry in wanted:
        before, namesake = by_key.get(entry.key), by_name.get(entry.name)
        if not before and namesake and namesake.key not in keys and _has_moved(namesake, entry):
            before = namesake
        name = before.name if before else _free_name(entry, by_name)
        id, fingerprint = (before.id, before.fingerprint) if before else (file_name(name, name), "")
        update = {"name": name, "id": id, "fingerprint": fingerprint}
        slides[id] = by_name[name] = entry.model_copy(update=update)
        present.add(id)
    sources = {entry.source for entry in wanted}
    absent = [entry for entry in slides.values() if entry.id not in present]
    for entry in absent:
        gone = entry.source in sources or not os.path.exists(entry.path)
        if gone and not any(map(folder.outcome(entry, old).is_done, old.queries)):
            del slides[entry.id]
    if count := len(slides) - len(present):
        notes.append(f"Slides of an earlier scan that stay in the run as they are: {count}.")
    return list(slides.values())


def _has_moved(old: SlideEntry, new: SlideEntry) -> bool:
    """If it is another slide after all, its fingerprint will show that."""
    if old.no_crop != new.no_crop:
        return False
    return not os.path.exists(old.path) or Path(old.path).resolve() == Path(new.path).resolve()


def _free_name(entry: SlideEntry, taken: dict[str, SlideEntry]) -> str:
    names = [entry.name, SlideEntry(name=entry.path or entry.name, path="").name]
    while all(name in taken for name in names):
        names.append(f"{names[1]} ({len(names)})")
    return next(name for name in names if name not in taken)
