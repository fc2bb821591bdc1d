"""The only code that imports paquo. Run by process.py as `paquo_child.py ACTION ORDER REPLY`.

It uses QuPath's own classes where paquo's wrappers drop metadata, detections or ids.
"""

import itertools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BATCH = 5000
_LAST_BYTES = b"t\x00\x03EOF"
_OURS = "slidequery."
_OUR_LOCK = "_slidequery.locked"
_QUERY_KEYS = ("kind", "expression", "question", "grounder")


class RefusalError(Exception):
    """Its message is for the user."""


def locate() -> None:
    from paquo._config import settings, to_kwargs
    from paquo.jpype_backend import find_qupath

    find_qupath(**to_kwargs(settings))


def write(project: str, folder: str, targets: list[dict[str, Any]]) -> dict[str, int]:
    from paquo.projects import QuPathProject

    opened = QuPathProject(project, mode="a").java_object
    classes = list(opened.getPathClasses())
    before, added, kept, measured = len(classes), 0, 0, 0
    for target in targets:
        entries = (e for e in opened.getImageList() if str(e.getID()) == target.get("id"))
        entry = next(entries, None) or _add_image(opened, target)
        data = _image_data(entry)
        objects = list(_parse(target["features"]))
        figures = _write_figures(data.getHierarchy(), objects)
        fresh = _merge(data.getHierarchy(), objects)
        added, measured = added + len(fresh), measured + figures
        kept += len(objects) - len(fresh) - figures
        for path_class in dict.fromkeys(item.getPathClass() for item in fresh):
            if path_class is not None and path_class not in classes:
                classes.append(path_class)
        if "id" not in target:
            _describe(data, target["mpp"])
        for key, text in target["properties"].items():
            data.setProperty(key, text)
        if fresh or figures or target["properties"] or "id" not in target:
            step = _java("qupath.lib.plugins.workflow.DefaultScriptableWorkflowStep")
            for title, script in target["steps"]:
                data.getHistoryWorkflow().addStep(step(title, script))
            entry.saveImageData(data)
            if _ids(entry.readHierarchy()) != _ids(data.getHierarchy()):
                raise RefusalError(
                    f'QuPath did not save all objects of "{entry.getImageName()}", so the project '
                    "was left as it was. Check the free space, and try again."
                )
        data.close()
    if len(classes) > before:
        opened.setPathClasses(_list(classes))
    if len(classes) > before or any("id" not in t for t in targets) or not Path(project).exists():
        opened.syncChanges()
    return {"added": added, "kept": kept, "measured": measured}


def read(
    project: str, folder: str, data: dict[str, str], detections: bool, cores: bool
) -> dict[str, int]:
    gson = _java("qupath.lib.io.GsonTools").getInstance()
    for entry_id, path in data.items():
        objects, gaps = [], False
        if Path(path).exists():
            hierarchy = _read_hierarchy(Path(path), f"entry {entry_id} of {project}")
            objects = list(hierarchy.getAnnotationObjects())
            if (grid := hierarchy.getTMAGrid()) is not None:
                gaps = any(core.isMissing() for core in grid.getTMACoreList())
                objects += [
                    core for core in grid.getTMACoreList() if cores and not core.isMissing()
                ]
            objects += list(hierarchy.getDetectionObjects()) if detections else []
        texts = (str(gson.toJson(item)) for item in objects)
        if gaps:
            texts = (_flagged(text, item) for text, item in zip(texts, objects, strict=True))
        Path(folder, f"{entry_id}.json").write_text(f"[{','.join(texts)}]", "utf-8")
    return {}


def _flagged(text: str, item: Any) -> str:
    """A flat list does not show what is nested in a missing core, so it gets the core's flag."""
    core = _java("qupath.lib.objects.PathObjectTools").getAncestorTMACore(item)
    if core is None or not core.isMissing():
        return text
    feature = json.loads(text)
    feature["properties"]["isMissing"] = True
    return json.dumps(feature)


def _java(name: str) -> Any:
    from paquo.jpype_backend import JClass

    return JClass(name)


def _list(items: list[Any]) -> Any:
    return _java("java.util.ArrayList")(items)


def _ids(hierarchy: Any) -> list[str]:
    return sorted(str(item.getID()) for item in hierarchy.getAllObjects(False))


def _add_image(project: Any, target: dict[str, Any]) -> Any:
    """With the reader whose frame is ours: OpenSlide if it can, else one that gives our size."""
    importer = _java("qupath.lib.gui.commands.ProjectImportImagesCommand")
    uri = _java("java.net.URI")(target["uri"])
    installed = _java("qupath.lib.images.servers.ImageServerProvider")
    providers = installed.getInstalledImageServerBuilders(_java("java.awt.image.BufferedImage"))
    for provider in sorted(providers, key=lambda p: "Openslide" not in str(p.getClass())):
        no_crop = target["no_crop"] and "Openslide" in str(provider.getClass())
        args = ["--no-crop"] if no_crop else []
        if target["series"]:
            if "BioFormats" not in str(provider.getClass()):
                continue  # the others would show the first image, which may have the same size
            args = ["--series", str(target["series"])]
        try:
            support = provider.checkImageSupport(uri, *args)
            if support is None or support.getSupportLevel() <= 0:
                continue
            server = support.getBuilders()[0].build()
        except Exception:  # each reader has its own way to say no
            continue
        try:
            if [server.getWidth(), server.getHeight()] == target["size"]:
                entry = project.addImage(server.getBuilder())
                entry.setImageName(target["name"])
                entry.setThumbnail(importer.getThumbnailRGB(server, None))
                return entry
        finally:
            server.close()
    raise RefusalError(
        f"QuPath cannot open {target['name']} at {target['size'][0]} x {target['size'][1]} px, as "
        "slidequery did, so the project was left as it was. Run the query inside QuPath."
    )


def _describe(data: Any, mpp: float | None) -> None:
    """Without an image type, QuPath asks for one on opening."""
    data.setImageType(_java("qupath.lib.images.ImageData$ImageType").BRIGHTFIELD_H_E)
    if mpp:
        builder = _java("qupath.lib.images.servers.ImageServerMetadata$Builder")
        microns = _java("java.lang.Double")(mpp)
        metadata = builder(data.getServer().getMetadata()).pixelSizeMicrons(microns, microns)
        data.updateServerMetadata(metadata.build())


def _image_data(entry: Any) -> Any:
    """QuPath takes a damaged file for an empty one, and saving that would destroy it."""
    path, name = Path(str(entry.getEntryPath()), "data.qpdata"), f'"{entry.getImageName()}"'
    saved = _ids(_read_hierarchy(path, name)) if path.exists() else None
    data = entry.readImageData()
    if saved is not None and saved != _ids(data.getHierarchy()):
        raise _damaged(name)
    return data


def _read_hierarchy(path: Path, name: str) -> Any:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_LAST_BYTES), 0))
        if file.read() != _LAST_BYTES:  # QuPath would read on for ever
            raise _damaged(name)
    try:
        hierarchy = _java("qupath.lib.io.PathIO").readHierarchy(_java("java.io.File")(str(path)))
    except Exception as error:
        raise _damaged(name) from error
    if hierarchy is None:
        raise _damaged(name)
    return hierarchy


def _damaged(name: str) -> RefusalError:
    return RefusalError(
        f"QuPath cannot read the saved objects of {name}, so the project was left as it was. "
        "Open that image in QuPath, or point PAQUO_QUPATH_DIR at the version that saved it."
    )


def _parse(path: str) -> Iterator[Any]:
    with Path(path).open("rb") as lines:
        while batch := list(itertools.islice(lines, _BATCH)):
            stream = _java("java.io.ByteArrayInputStream")(b"[" + b",".join(batch) + b"]")
            try:
                objects = _java("qupath.lib.io.PathIO").readObjectsFromGeoJSON(stream)
            except Exception as error:
                raise RefusalError(
                    f"QuPath refused a feature ({error}), so the project was left as it was. "
                    "Give GeoJSON that slidequery or QuPath wrote."
                ) from error
            yield from objects


def _write_figures(hierarchy: Any, objects: list[Any]) -> int:
    """Copy the figures of Measure to the objects that they are of. Returns how many changed."""
    rows = {str(item.getID()): item for item in objects if _is_row(item)}
    changed = 0
    for old in hierarchy.getAllObjects(False) if rows else ():
        if (row := rows.get(str(old.getID()))) is None:
            continue
        before, figures = _figures(old), _figures(row)
        if _OURS + "columns" not in _ours(old) and figures.items() <= before.items():
            continue
        # The figures of another model must not stand beside these as if they belonged together.
        old.getMeasurementList().removeAll(*_ours(old).get(_OURS + "columns", "").split())
        for column, value in figures.items():
            old.getMeasurementList().put(column, value)
        if _figures(old) != before:
            old.getMetadata().put(_OURS + "columns", " ".join(figures))
            old.getMetadata().remove(_OURS + "measured_by")
            changed += 1
    return changed


def _is_row(item: Any) -> bool:
    return not item.isDetection() and bool(item.getMeasurementList().containsKey("tissue_mm2"))


def _figures(item: Any) -> dict[str, float]:
    return {str(column): float(value) for column, value in item.getMeasurements().items()}


def _merge(hierarchy: Any, objects: list[Any]) -> list[Any]:
    """Add those of `objects` that have no twin, or an outdated one. Returns them."""
    present = list(hierarchy.getAllObjects(False))
    by_id = {str(item.getID()): item for item in present}
    by_place = {place: item for item in present if (place := _place(item))}
    fresh, outdated = [], []
    for identity, item in {str(item.getID()): item for item in objects}.items():
        old = by_id.get(identity)
        if old is None and by_place:
            old = by_place.get(_place(item) or ())
        if old is None:
            fresh.append(item)
        elif _is_outdated(old, item):
            fresh.append(item)
            outdated.append(old)
            for column, value in _figures(old).items() if old.isDetection() else ():
                if not item.getMeasurementList().containsKey(column):  # the user's own
                    item.getMeasurementList().put(column, value)
    hierarchy.removeObjects(_list(outdated), True)
    hierarchy.addObjects(_list(fresh))
    return fresh


def _place(item: Any) -> tuple[str, ...] | None:
    """The query and the place of one of our objects. One from uploaded pixels has another id."""
    ours = _ours(item)
    if f"{_OURS}kind" not in ours or not item.hasROI():
        return None
    roi = item.getROI()
    centre = f"{roi.getCentroidX():.1f},{roi.getCentroidY():.1f}"
    query = (" ".join(ours.get(_OURS + key, "").lower().split()) for key in _QUERY_KEYS)
    return *query, ours.get(f"{_OURS}place", centre)


def _is_outdated(old: Any, new: Any) -> bool:
    """Whether `old` is a result that the user has left alone, and `new` says something else."""
    was, now = _ours(old), _ours(new)
    # Another model may give a nucleus another class.
    given = was.get(f"{_OURS}class") if old.isDetection() else None
    return (
        f"{_OURS}kind" in was
        and (was != now or _score(old) != _score(new))
        and f"{_OURS}review" not in was
        and not (old.isAnnotation() and old.isLocked() and _OUR_LOCK not in old.getMetadata())
        and str(old.getPathClass()) == (given or str(new.getPathClass()))
        and old.getName() == new.getName()
        and old.getROI().getGeometry().equalsTopo(new.getROI().getGeometry())
    )


def _ours(item: Any) -> dict[str, str]:
    pairs = ((str(key), str(value)) for key, value in item.getMetadata().items())
    return {key: value for key, value in pairs if key.startswith(_OURS)}


def _score(item: Any) -> str:
    return f"{float(item.getMeasurementList().get('Score')):.3f}"


def main(action: str, order: str = "", reply: str = "") -> None:
    if action == "locate":
        locate()
        return
    import paquo.projects  # noqa: F401 (starts the JVM, and makes its log verbose)
    from paquo.java import LogManager

    LogManager.setWarn()
    answer: dict[str, Any]
    try:
        answer = (write if action == "write" else read)(**json.loads(Path(order).read_text()))
    except RefusalError as error:
        answer = {"refusal": str(error)}
    Path(reply).write_text(json.dumps(answer))
    os._exit(0)  # QuPath's threads can keep the JVM from ending


if __name__ == "__main__":
    main(*sys.argv[1:])
