"""methods.md: the paragraphs for a paper, and the lists for its supplement."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from plugin_server.core.files import replacing
from plugin_server.core.text import encodable
from plugin_server.runs.methods.facts import RunFacts
from plugin_server.runs.methods.paragraphs import Writer
from plugin_server.runs.methods.prose import counted, listed
from plugin_server.runs.records import digest

FORMAT_VERSION = 1
SOFTWARE = "slidequery: outline, find, teach and measure tissue on whole-slide images"
_PINS = re.compile("^(nuclei|immunostain)_model$|_model_version$")
_LONGEST_LIST = 30
_MARK = f"<!-- slidequery methods, format {FORMAT_VERSION}, digest {{}} -->\n"


@dataclass(frozen=True)
class Section:
    """Plain text, for Markdown or for the report."""

    title: str
    paragraphs: Sequence[str] = ()
    items: Sequence[str] = ()


def sections_of(facts: RunFacts) -> list[Section]:
    """Those that have anything to say."""
    writer = Writer(facts)
    paragraphs = writer.paragraphs()
    versions = dict.fromkeys(method.version for method in writer.methods.values())
    software = [f"{SOFTWARE}. Version {version}. Software." for version in versions]
    sections = [
        Section("Methods", paragraphs),
        Section("References", items=[*software, *writer.references]),
        Section("Slides and figures that are missing or doubtful", items=list(_missing(facts))),
        Section("Limits of the models", items=list(_limits(writer))),
        Section("Settings", items=list(_settings(facts, writer))),
    ]
    return [section for section in sections if section.paragraphs or section.items]


def write_methods(facts: RunFacts, path: Path) -> None:
    """The last line holds a digest of the rest, by which `is_unedited` knows the file."""
    blocks = []
    for number, section in enumerate(sections_of(facts)):
        blocks += [f"{'##' if number else '#'} {section.title}", *map(_literal, section.paragraphs)]
        blocks.append("\n".join(f"- {_literal(item)}" for item in section.items))
    text = encodable("\n\n".join(filter(None, blocks))) + "\n\n"
    with replacing(path) as file:
        file.write((text + _MARK.format(digest(text))).encode())


def is_unedited(content: bytes) -> bool:
    """Whether a file is just as `write_methods` wrote it."""
    text, _, mark = content.decode(errors="replace").replace("\r\n", "\n").rpartition("<!--")
    return f"digest {digest(text)} -->" in mark and mark.endswith("-->\n")


def _literal(text: str) -> str:
    """So that no name of a slide or a class is taken for Markdown or HTML."""
    return re.sub(r"[\\`*<\[]|(?<!\w)_", r"\\\g<0>", " ".join(text.split()))


def _missing(facts: RunFacts) -> Iterator[str]:
    slides = [
        *(f"{name} failed: {cause}" for name, cause in facts.failed.items()),
        *(
            f"{name}: {it:.0%} of its tissue is unreliable."
            for name, it in facts.unreliable.items()
        ),
        *(f"{name} is not yet scanned." for name in facts.waiting),
    ]
    yield from slides[:_LONGEST_LIST]
    if more := len(slides[_LONGEST_LIST:]):
        yield f"And {more:,} more such slides. See summary.csv."
    for name in dict.fromkeys([*facts.main, *sorted(facts.added)]):
        if empty := facts.rows - facts.rows_with[name]:
            label = facts.columns[name].label
            yield f"{label}: no figure in {empty:,} of {counted(facts.rows, 'measured row')}."
    for query, it in facts.of_kind("find"):
        if it.inconclusive:
            slides_text = counted(it.inconclusive, "slide")
            yield f'"{query.text}": too much was Unknown or missed for an area on {slides_text}.'
    for query, it in facts.of_kind("ask"):
        if (it.with_value or it.is_one_number) and it.with_value < it.done:
            yield f'"{query.text}": no figure on {counted(it.done - it.with_value, "slide")}.'


def _limits(writer: Writer) -> Iterator[str]:
    for model, _ in writer.models.values():
        terms = [f"Terms: {model.licence}."] if model.licence else []
        if said := " ".join([*model.limits, *terms]):
            yield f'The {model.job} model "{model.name}". {said}'


def _settings(facts: RunFacts, writer: Writer) -> Iterator[str]:
    for group, values in facts.manifest.settings.items():
        # The run pins every shipped model, and the paragraphs name those that were used.
        values = {k: it for k, it in values.items() if not (writer.models and _PINS.search(k))}
        if given := [f"{name} = {value}" for name, value in values.items() if value]:
            yield f"For {group}: {'; '.join(given)}."
    for query in facts.manifest.queries:
        if revisions := sorted(facts.queries[query.id].revisions):
            yield f'"{query.text}": revision {listed(map(str, revisions))} of its method.'
    lines = (
        f"{what} of version {method.version}: {'; '.join(values)}."
        for method in writer.methods.values()
        for what, values in (
            ("Thresholds", [f"{name} = {it:g}" for name, it in method.defaults.items()]),
            ("Libraries", [" ".join(pair) for pair in method.libraries.items()]),
        )
    )
    yield from dict.fromkeys(lines)
