"""The paragraphs of a run's methods. Each sentence stands only if what it says was done."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from plugin_server.core.notes import Code
from plugin_server.operations.find import grounders
from plugin_server.operations.measure.dictionary import CITATIONS, DEFINITIONS, entry_of
from plugin_server.runs.methods.facts import MOST_UNRELIABLE, QueryFacts, RunFacts
from plugin_server.runs.methods.prose import counted, listed, lowered, sentences
from plugin_server.runs.methods.recording import defaults
from plugin_server.runs.records import ModelFacts, ScanQuery

_PAPERS = {
    "Zhong 2025": "Zhong C, Hao S, Wu J, et al. PathVG: a new benchmark and dataset for pathology "
    "visual grounding. 2025.",
    "Naeem 2024": "Naeem A, Li T, Liao HR, et al. Path-RAG: knowledge-guided key region retrieval "
    "for open-ended pathology visual question answering. Proc Mach Learn Res 2024;259:735-746.",
}
_TUMOUR = {
    "assumed": "All epithelium was taken to be tumour",
    "regions": "Tumour was the epithelium within regions that were annotated as tumour",
    "nuclei": "Tumour was the epithelium in which most nuclei within {vote_radius_um:g} µm were "
    "classed as tumour",
    "tissue_model": "Tumour was what the tissue model classed as tumour",
    "weights": "Tumour was what the search's own weights had been trained to find",
}
_STAINED_TUMOUR = {
    "regions": "On immunostains, tumour was all that lay in regions annotated as tumour",
    "nuclei": "On immunostains, tumour cells were those that were classed as such",
}
_WORDS = {
    r"\bnear\b": "Near a type of cell meant within {near_um:g} µm of at least "
    "{neighbours_to_be_near:g} of them.",
    r"\b(without|far from)\b": "Without a type of cell meant fewer than {neighbours_to_spoil:g} "
    "within {near_um:g} µm, and far from it the same within {far_um:g} µm.",
    r"\bHPF\b": "A high-power field (HPF) was {hpf_mm2:g} mm².",
}
"""What must be said of a reading that matches the pattern."""
_TERMS = {
    "bulk": r"bulk|margin|\bcore|tumour's stroma|stroma-",
    "stroma": "'s stroma|stroma ratio|stroma-",
    "field": "stroma-(rich|high)",
    "margin": r"margin|\bcore",
    "size": r"\b(larger?|small(er)?)\b(?! (island|group))",
    "density": r"\b(dense|sparse)\b",
    "shape": r"\b(elongated|round(er)?)\b",
    "darkness": r"\b(dark(er)?|pale)\b",
    "variation": r"\b(pleomorphic|uniform)\b",
    "arrangement": r"\b(clustered|single|aligned)\b",
    "structure": r"\bislands?\b|\b(large|small) groups?\b",
    "grade": r"positive|negative|\d\+|H-score|Allred",
}
_SCORES = {
    "H-score|Allred": "h_score",
    "stroma ratio|stroma-high": "tumor_stroma_share",
    "covered by": "tumor_stromal_til_share",
}
"""For a reading that matches the pattern, a column with the same sources."""
_INTERVAL, _MEASURES = "interval", ("µm", "mm", "µm²", "mm²")
_DOUBTS = {
    Code.GIVEN_SCALE: "The pixel size of {slides} was given by the investigators.",
    Code.IMPLAUSIBLE_SCALE: "On {slides}, the size of the nuclei did not fit the pixel size, which "
    "the investigators confirmed.",
    Code.DAMAGE: "Parts of {slides} could not be decoded, and were left out.",
}


class Writer:
    """Writes the paragraphs, and gathers the references that they cite."""

    def __init__(self, facts: RunFacts) -> None:
        self._facts, self._setting = facts, facts.manifest.setting
        recorded = facts.manifest.methods
        used = sorted(facts.methods.keys() & recorded.keys(), key=lambda it: recorded[it].version)
        self.methods = {key: recorded[key] for key in used}
        self.defaults = defaults() | (recorded[used[-1]].defaults if used else {})
        self.models: dict[tuple[str, str], tuple[ModelFacts, set[str]]] = {}
        """By job and version, each with the ids of the slides that it was used on."""
        for key, method in self.methods.items():
            for model in method.models:
                _, slides = self.models.setdefault((model.job, model.version), (model, set()))
                slides |= facts.methods[key]
        self.references: dict[str, None] = {}

    def paragraphs(self) -> list[str]:
        """Software and models; what was measured; searches and questions; what was left out."""
        if not self._facts.analysed:
            return ["No slide of this run has a result yet."]
        texts = (
            sentences(self._software(), *self._inputs(), *self._models(), *self._tumour()),
            sentences(*self._measures()),
            sentences(*self._queries(), *self._definitions()),
            sentences(*self._exclusions()),
        )
        return list(filter(None, texts))

    def _cite(self, *keys: str) -> str:
        self.references |= dict.fromkeys((CITATIONS | _PAPERS)[key] for key in keys)
        return f" ({'; '.join(keys)})" if keys else ""

    def _software(self) -> str:
        facts, by_version = self._facts, dict[str, set[str]]()
        for key, slides in facts.methods.items():
            version = self.methods[key].version if key in self.methods else ""
            by_version.setdefault(version, set()).update(slides)
        versions = [
            (f"version {version}" if version else "an earlier version that was not recorded")
            + f" for {counted(len(slides), 'slide')}" * (len(by_version) > 1)
            for version, slides in sorted(by_version.items())
        ]
        sizes = listed(dict.fromkeys(f"{it(facts.pixel_sizes or [0]):.3g}" for it in (min, max)))
        scale = f" at {sizes.replace('and', 'to')} µm per pixel" * bool(facts.pixel_sizes)
        images = counted(len(facts.analysed), "slide image")
        return f"We analysed {images}{scale} with slidequery ({listed(versions)})."

    def _inputs(self) -> Iterator[str]:
        if self._setting("own_regions"):
            kind = f' of the class "{it}"' if (it := self._setting("roi_class")) else ""
            if self._setting("with_slide"):
                yield f"Regions{kind} were annotated by the investigators."
            else:
                yield f"Analysis was confined to the investigators' annotations{kind}."
        if self._setting("own_nuclei"):
            yield "Nuclei and their classes were supplied by the investigators, and all counted."
        if self._setting("assume_he"):
            yield "Slides were treated as H&E whatever their colours."
        if self._setting("icc"):
            yield "Colours were converted by each slide's ICC profile."
        for code, text in _DOUBTS.items():
            if slides := self._facts.noted[code]:
                yield text.format(slides=counted(slides, "slide"))

    def _models(self) -> Iterator[str]:
        order = "tissue", "default tissue", "nuclei", "immunostain", "cells"
        for model, slides in sorted(self.models.values(), key=lambda it: order.index(it[0].job)):
            yield from self._model(model, len(slides))
        yield from self._gradings()
        jobs = {job for job, _ in self.models}
        if "tissue" in jobs:
            yield "Glass, ink and artefacts were not counted as tissue."
        if {"tissue", "nuclei"} <= jobs:
            yield (
                "On H&E, nuclei in blurred, faded or Unknown tissue were given no type, and "
                "detections in necrosis or artefacts were not counted."
            )
        if self.models and (precision := self._setting("precision")):
            yield f"The shipped networks ran at {precision} precision."

    def _gradings(self) -> Iterator[str]:
        slides: dict[str, set[str]] = {}
        for key, method in self.methods.items():
            if it := method.grading:
                densities = listed(f"{each:g}" for each in it.thresholds)
                text = f"{it.marker} ({{}}) was read in the {it.location}, with 1+, 2+ and 3+ from "
                text += f"optical densities of {densities}."
                slides.setdefault(text, set()).update(self._facts.methods[key])
        if slides:
            given = any(it.grading and not it.grading.estimated for it in self.methods.values())
            vectors = "from the QuPath project, or else estimated" if given else "estimated"
            yield (
                "On immunostains, haematoxylin and DAB were separated by colour deconvolution, "
                f"with stain vectors {vectors} for each slide. Cells in blurred tissue, or whose "
                "brown might be pigment, got no grade."
            )
        for text, some in sorted(slides.items()):
            yield text.replace("({})", f"({counted(len(some), 'slide')})")

    def _model(self, model: ModelFacts, slides: int) -> Iterator[str]:
        facts = [f"version {model.version}"]
        facts += [f"reading {model.pixel_size_um:.3g} µm per pixel"] if model.pixel_size_um else []
        if model.citation:
            self.references[model.citation] = None
            year = re.search(r"\b(19|20)\d\d\b", model.citation)
            facts.append(sentences(model.citation.split()[0], year and year[0]))
        named = f'the model "{model.name}" ({"; ".join(facts)})'
        if model.taught or model.job == "cells":
            named += ", which the investigators taught from their own examples"
        if slides < len(self._facts.analysed):
            named += f", on {counted(slides, 'slide')}"
        classes = listed(model.classes)
        least = f" (probability under {it:.2g})" if (it := model.least_probability) else ""
        if model.job == "tissue":
            side = self.defaults["cell_um"]
            yield f"Tissue was mapped on a grid of {side:g} µm by {named}."
            yield f"Its classes are {classes}; where it was unsure{least}, tissue was Unknown."
        elif model.job == "default tissue":
            yield f"Where that left tissue Unknown, nuclei were typed with the help of {named}."
        elif model.job == "immunostain":
            yield f"The nuclei of immunostains were detected by {named}."
        elif model.job == "nuclei" and any(job == "cells" for job, _ in self.models):
            yield f"Nuclei were detected by {named}."
        else:
            verb = "detected and classed" if model.job == "nuclei" else "classed"
            yield f"Nuclei were {verb} by {named}."
            yield f"Its classes are {classes}; a nucleus of uncertain class{least} was Unknown."

    def _tumour(self) -> Iterator[str]:
        facts = self._facts
        for source, slides in sorted(facts.said("tumour_source").items()):
            where = f", on {counted(slides, 'slide')}" * (slides < len(facts.analysed))
            graded = [bool(method.grading) for method in self.methods.values()]
            texts = (_STAINED_TUMOUR.get(source) if it else None for it in graded or [False])
            said = dict.fromkeys(it or _TUMOUR[source].format(**self.defaults) for it in texts)
            yield f"{'. '.join(sorted(said, reverse=True))}{where}."
        if slides := facts.noted[Code.NO_TUMOUR]:
            where = counted(slides, "slide")
            yield f"On {where}, nothing marked out the tumour, so no figure is of tumour alone."

    def _measures(self) -> Iterator[str]:
        facts = self._facts
        if not facts.of_kind("measure"):
            return
        place = "all the annotations of each slide together" if self._setting("own_regions") else ""
        place = "each annotation" if self._setting("each") else place or "each slide"
        place += ", and on each whole slide" * bool(self._setting("with_slide"))
        yield f"Figures were measured on {place}."
        if not self.methods:  # an earlier release had other definitions
            return
        terms = self._measured_terms()
        yield from (DEFINITIONS[term] for term in terms if term != _INTERVAL)
        for name in facts.main:
            entry = facts.columns[name]
            label = f'The figure "{name}"' if name in facts.added else entry.label
            unit = f", in {entry.unit}," * (name in facts.added and entry.unit in _MEASURES)
            cited = self._cite(*entry.citations)
            yield f"{label}{unit}{cited} is defined as {lowered(entry.definition)}"
        if facts.rows_with["hotspot_lymphocytes"]:
            mm2 = self._setting("hotspot_mm2") or self.defaults["hpf_mm2"]
            yield f"A hotspot is the round field of {mm2:g} mm² with the most lymphocytes."
        if _INTERVAL in terms:
            yield DEFINITIONS[_INTERVAL]

    def _measured_terms(self) -> list[str]:
        facts = self._facts
        entries = (entry for name, entry in facts.columns.items() if facts.rows_with[name])
        used = {term for entry in entries for term in entry.terms}
        return [term for term in DEFINITIONS if term in used]

    def _queries(self) -> Iterator[str]:
        for query, facts in self._facts.of_kind("find"):
            yield from self._search(query, facts)
        if self._facts.of_kind("find"):
            shape = "outlines" if self._setting("shape") == "outline" else "boxes"
            top, least = self._setting("top"), self._setting("min_score")
            limits = [f"only the best {top} of a slide"] * bool(top)
            limits += [f"only those that scored at least {least}"] * bool(least)
            yield f"Regions were kept as {listed([shape, *limits])}."
        for query, facts in self._facts.of_kind("ask"):
            yield from self._question(query, facts)
        for _, facts in self._facts.of_kind("embed"):
            version = self._setting("encoder_version")
            yield f"Tiles were embedded by {listed(facts.said['encoder'])} (version {version})."

    def _search(self, query: ScanQuery, facts: QueryFacts) -> Iterator[str]:
        model = listed(facts.said["model"])
        if query.examples:
            yield f'Regions were sought by likeness to examples ("{query.text}"), with {model}.'
            return
        by = f"with {model}"
        if grounders.MEASURED.name in facts.said["grounder"]:
            by = "by measuring the nuclei and the tissue map"
        elif grounders.PKNET.name in facts.said["grounder"]:
            by = f"with PKNet{self._cite('Zhong 2025')} and the weights {model}"
        yield f'Regions of "{query.text}" were sought {by}{_reading(query, facts.said["reading"])}.'
        if unused := facts.said["unused"]:
            yield f"These words had no effect: {listed(unused)}."

    def _question(self, query: ScanQuery, facts: QueryFacts) -> Iterator[str]:
        ways = {"measurement": "by measurement", "model": "by a language model"}
        answered = [
            way + f" for {counted(slides, 'slide')}" * (slides < facts.done)
            for basis, way in ways.items()
            if (slides := facts.said["basis"][basis])
        ]
        outcome = f"was answered {listed(answered)}" if answered else "had no answer on any slide"
        reading = _reading(query, facts.said["reading"])
        read = " ".join(facts.said["reading"])
        scores = (entry_of(column) for it, column in _SCORES.items() if re.search(it, read))
        cited = self._cite(*(key for score in scores for key in score.citations))
        yield f'The question "{query.text}"{reading}{cited}{"," * bool(reading)} {outcome}.'
        if models := facts.said["model"]:
            yield (
                f"The vision-language model {listed(models)} described patches that were chosen "
                f"as in Path-RAG{self._cite('Naeem 2024')}. What it said is no measurement."
            )

    def _definitions(self) -> Iterable[str]:
        """Of the words in the readings of searches, questions and added columns."""
        facts = self._facts
        added = (facts.columns[name].definition for name in facts.added)
        words, stated = " ".join([*facts.said("reading"), *added]), self._measured_terms()
        words = words if self.methods else ""
        for term, pattern in _TERMS.items():
            if term not in stated and re.search(pattern, words):
                yield DEFINITIONS[term]
        for pattern, text in _WORDS.items():
            if re.search(pattern, words):
                yield text.format(**self.defaults)

    def _exclusions(self) -> Iterator[str]:
        facts, limits, total = self._facts, self.defaults, len(self._facts.manifest.slides)
        if pool := facts.manifest.pool if facts.of_kind("measure") else []:
            yield f"Figures were also pooled by {listed(pool)}. {DEFINITIONS['pooling']}"
        if self.models:
            yield (
                f"A figure of a cell type was withheld if over {limits['most_unknown_nuclei']:.0%} "
                "of its nuclei were Unknown, and a share of nuclei if it rested on fewer than "
                f"{limits['fewest_to_divide']:g}."
            )
        if any(job == "tissue" for job, _ in self.models):
            yield (
                f"A figure that compares tissues was withheld if over {limits['most_unknown']:.0%} "
                "of its zone was Unknown, or if that could have doubled one of its parts."
            )
        if facts.noted[Code.MISCOUNTED]:
            yield "Figures were withheld for cells or tissue of which the model misses much."
        if facts.failed:
            yield f"Of {counted(total, 'slide')}, {len(facts.failed):,} failed in whole or in part."
        if facts.waiting:
            yield f"The run is unfinished: it has not done {counted(len(facts.waiting), 'slide')}."
        if facts.unreliable:
            yield (
                f"In {counted(len(facts.unreliable), 'slide')}, over {MOST_UNRELIABLE:.0%} of the "
                "tissue was unreliable, by blur, a faded stain or a doubtful pixel size. Such "
                "slides stay in the tables, and by default the report's medians leave them out."
            )
        if any(len(it.revisions) > 1 for it in facts.queries.values()):
            yield "The results come from several revisions of a method, and may not be comparable."
        if self.models:
            yield "The figures are estimates by models, and were not compared with a pathologist's."


def _reading(query: ScanQuery, readings: Counter[str]) -> str:
    text = "; or ".join(readings)
    return f', read as "{text}"' if text and text.casefold() != query.text.casefold() else ""
