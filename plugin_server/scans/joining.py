"""Adding a command's slides, queries and settings to what a run already holds.

Earlier queries stay, and run on new slides too. A slide that has moved keeps its results if its
content shows that it is the same. A new slide with the name of one that is offline is named by its
path. If another file is at a slide's path, the old results stay as "NAME (earlier file ...)" until
the user deletes their folder.
"""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from plugin_server.errors import RequestError, SlideQueryError
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.methods.recording import version_of
from plugin_server.runs.records import Manifest, Outcome, Setting, SlideEntry, digest, file_name
from plugin_server.scans.inputs.sources import Reach
from plugin_server.scans.recorded import DEFAULT_MAP_VERSION
from plugin_server.slides.fingerprint import fingerprint

_Differences = dict[str, tuple[Setting, Setting]]
_SHIPPED = {"nuclei_model", DEFAULT_MAP_VERSION}
"""The versions of the shipped models, whose change no setting can undo."""
_ONLY_FOR_UNINDEXED = ("mpp", "assume_he")
"""Turning one of these on affects only slides that could not be indexed without it."""


def joined(folder: RunFolder, wanted: Manifest, reach: Reach, notes: list[str]) -> Manifest:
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
    pinned, first_digests = set(kept), {}
    for group in sorted(settings.keys() & old.settings.keys()):
        differences = _differences(old.settings[group], settings[group])
        if not differences and digest(settings[group]) != old.digest_of(group):
            first_digests[group] = old.digest_of(group)
        if changes := list(_that_matter(differences)):
            affected = {query.id for query in old.queries if group in ("slides", query.kind)}
            if affected & answered() and differences.keys() & _SHIPPED:
                raise RequestError(
                    f"{folder.path} holds results made with the models of another release of "
                    "slidequery, which this one does not have. The run can still be exported. "
                    f"To go on, scan into a new folder. In detail: {'; '.join(changes)}."
                )
            if affected & answered():
                raise RequestError(
                    f"{folder.path} holds results made with other settings: {'; '.join(changes)}. "
                    "Use the same settings, or scan into a new folder: slides stay indexed."
                )
            pinned -= affected
    for query in old.queries:
        if asked.get(query.id, query).examples_digest != query.examples_digest:
            if query.id in answered():
                raise RequestError(
                    f'{folder.path} holds results for "{query.text}" from other examples. '
                    "Give the new file another name, or scan into a new folder."
                )
            queries = [asked[query.id] if one.id == query.id else one for one in queries]
    return Manifest(
        slidequery_version=version_of(),
        settings=settings,
        first_digests=first_digests,
        models={id: model for id, model in old.models.items() if id in pinned},
        revisions={id: revision for id, revision in old.revisions.items() if id in pinned},
        queries=queries,
        slides=_slides(folder, old, wanted.slides, reach, notes),
        pool=wanted.pool or old.pool,
        methods=dict(sorted(old.methods.items())),
    )


def set_aside(folder: RunFolder, entry: SlideEntry, stored: Outcome) -> SlideEntry:
    """Move a slide's results to an entry of their own, since another file has taken its place.

    The caller holds the locks of both the slide and the manifest.
    """
    manifest = folder.manifest()
    name = f"{entry.name} (earlier file {stored.fingerprint[:8]})"
    own = {"name": name, "id": file_name(name, name)}
    own |= stored.model_dump(include={"mpp", "marker", "stain_vectors"})
    earlier = entry.model_copy(update={**own, "fingerprint": stored.fingerprint, "replaced": True})
    folder.copy_results(entry, earlier)
    manifest.slides = [*(one for one in manifest.slides if one.id != earlier.id), earlier]
    folder.save(manifest)
    folder.forget(entry)
    return earlier


def drop_returned(folder: RunFolder, manifest: Manifest) -> None:
    """Remove each set-aside slide whose very file has since been scanned again."""
    aside = [entry for entry in manifest.slides if entry.replaced]
    for earlier in aside:
        for entry in manifest.slides:
            is_same = entry.fingerprint == earlier.fingerprint and _same_view(entry, earlier)
            if is_same and not entry.replaced:
                outcome = folder.outcome(entry, manifest, verify=True)
                if all(map(outcome.is_done, manifest.queries)):
                    folder.forget(earlier)
                    manifest.slides.remove(earlier)
                    break


def _differences(old: dict[str, Setting], new: dict[str, Setting]) -> _Differences:
    pairs = {name: (old.get(name), new.get(name)) for name in sorted(old.keys() | new.keys())}
    return {
        name: (was, now)
        for name, (was, now) in pairs.items()
        if _shown(was) != _shown(now) and was != now
    }


def _that_matter(differences: _Differences) -> Iterator[str]:
    for name, (was, now) in differences.items():
        if was or name not in _ONLY_FOR_UNINDEXED:
            yield f"{name} was {_shown(was)} and is now {_shown(now)}"


def _shown(value: Setting) -> str:
    return "not set" if value is None or value is False or value == "" else str(value)


def _slides(
    folder: RunFolder, old: Manifest, wanted: list[SlideEntry], reach: Reach, notes: list[str]
) -> list[SlideEntry]:
    """Earlier slides keep their place, name and folder."""
    slides = {entry.id: entry for entry in old.slides}
    by_key = {entry.key: entry for entry in old.slides}
    by_name = {entry.name: entry for entry in old.slides}
    keys, present = {entry.key for entry in wanted}, set()
    for entry in wanted:
        before, namesake = by_key.get(entry.key), by_name.get(entry.name)
        if not before and namesake and namesake.key not in keys:
            before = namesake if _has_moved(folder, namesake, entry, reach) else None
        name = before.name if before else _free_name(entry, by_name)
        id = before.id if before else file_name(name, name)
        update = {"name": name, "id": id, "fingerprint": before.fingerprint if before else ""}
        slides[id] = by_name[name] = entry.model_copy(update=update)
        present.add(id)
    sources = {entry.source for entry in wanted}
    absent = [entry for entry in slides.values() if entry.id not in present]
    for entry in absent:
        gone = entry.source in sources or not os.path.exists(entry.path)
        if (gone or entry.replaced) and not folder.stored(entry).has_results:
            del slides[entry.id]
    if count := len(slides) - len(present):
        notes.append(f"Slides of an earlier scan that stay in the run as they are: {count}.")
    return list(slides.values())


def _same_view(one: SlideEntry, other: SlideEntry) -> bool:
    return (one.no_crop, one.series or 0) == (other.no_crop, other.series or 0)


def _has_moved(folder: RunFolder, old: SlideEntry, new: SlideEntry, reach: Reach) -> bool:
    """Whether `new` is surely `old` at another path, or `old` is gone and has nothing to lose."""
    if old.problem and old.path == new.path:
        return True
    if not _same_view(old, new):
        return False
    if os.path.exists(old.path):
        return Path(old.path).resolve() == Path(new.path).resolve()
    stored = folder.stored(old)
    try:
        return not stored.has_results or fingerprint(reach.locate(new.path)) == stored.fingerprint
    except (OSError, SlideQueryError):
        return False


def _free_name(entry: SlideEntry, taken: dict[str, SlideEntry]) -> str:
    names = [entry.name, SlideEntry(name=entry.path or entry.name, path="").name]
    while all(name in taken for name in names):
        names.append(f"{names[1]} ({len(names)})")
    return next(name for name in names if name not in taken)
