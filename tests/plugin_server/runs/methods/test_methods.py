"""methods.md, dictionary.csv, and what the manifest records for them."""

import json
import shutil
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

from plugin_server.models.registry import open_nuclei_model, shipped_tissue_model
from plugin_server.operations.measure.dictionary import CITATIONS, DEFINITIONS
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.methods.document import SOFTWARE, sections_of
from plugin_server.runs.methods.facts import RunFacts
from plugin_server.runs.overview import write_overviews
from tests.plugin_server.runs.study import COUNT, FIND, HTML, SCAN, table

ROOT = Path(__file__).parents[4]


def prose(run):
    """The paragraphs alone."""
    folder = RunFolder(run)
    return " ".join(sections_of(RunFacts.of(folder, folder.manifest()))[0].paragraphs)


def edit_manifest(run, edit):
    manifest = json.loads((run / "manifest.json").read_bytes())
    edit(manifest)
    (run / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "run")


def test_every_result_names_its_version_defaults_and_models(study):
    manifest = (folder := RunFolder(study)).manifest()
    results = (it for _, outcome in folder.outcomes(manifest) for it in outcome.queries.values())
    (key,) = {result.method for result in results if result.status == "done"}
    method = manifest.methods[key]

    assert manifest.slidequery_version == method.version == version("slidequery")
    stated = {"widest_gap_um": 400, "margin_um": 500, "hpf_mm2": 0.237, "most_unknown": 0.25}
    assert stated.items() <= method.defaults.items()
    cards = shipped_tissue_model().card, open_nuclei_model().card
    assert [it.version for it in method.models] == [card.version for card in cards]
    assert all(0 < it.least_probability < 1 for it in method.models)


def test_the_methods_hold_what_ran(study):
    text, document = prose(study), (study / "methods.md").read_text("utf-8")

    models = shipped_tissue_model().version, open_nuclei_model().card.version
    assert all(it in text for it in (version("slidequery"), *models, FIND, COUNT, "400 µm"))
    assert all(DEFINITIONS[it] in text for it in ("bulk", "interval", "pooling"))
    assert "hotspot is" not in text  # these slides are smaller than one
    assert "within 20 µm of epithelium" in text
    assert "5 slide" in text
    assert "6 slides, 1 failed" in text
    for key, reference in CITATIONS.items():
        assert (key in text) == (reference in document)
    assert "blurred.tiff" in document
    assert f"lost \\{HTML}.svs" in document
    assert f" {HTML}" not in document


def test_the_methods_leave_out_what_did_not_run(client, study, tmp_path):
    client.scan(study.parent / "a.tiff", tmp_path, find="stroma near lymphocytes", top=3)

    text = prose(tmp_path)

    assert all(it in text for it in ("stroma near lymphocytes", "50 µm", "best 3"))
    assert not [it for it in ("tumour", "bulk", "pooled", "interval", "failed") if it in text]
    assert not [key for key in CITATIONS if key in text]


def test_words_for_the_looks_of_nuclei_are_given_their_limits(client, study, tmp_path):
    client.scan(study.parent / "a.tiff", tmp_path, find="dense large epithelial cells")

    text = prose(tmp_path)

    assert [term for term, it in DEFINITIONS.items() if it in text] == ["size", "density"]
    assert all(it in text for it in ("32 and 55 for epithelial", "3,300 and 5,500 for epithelial"))


def test_a_question_is_defined_and_cited_though_no_slide_can_answer_it(client, study, tmp_path):
    slide = study.parent / "a.tiff"
    client.scan(slide, tmp_path, ask="Is it stroma-high?", vlm="none", assume_tumour=True)

    assert all(it in prose(tmp_path) for it in (DEFINITIONS["field"], "van Pelt 2018"))
    assert '"figures":[{"key":"value"' in (tmp_path / "report.html").read_text("utf-8")


def test_the_models_and_settings_are_the_runs_own(client, study, tmp_path):
    client.scan(
        study.parent / "a.tiff", tmp_path, measure=True, tissue_model="colon", hotspot_mm2=0.02
    )

    card, text = shipped_tissue_model("colon").card, prose(tmp_path)

    assert all(it in text for it in (card.version, shipped_tissue_model().version, "0.02 mm²"))
    assert "0.237" not in text
    assert card.caveats[0] in (tmp_path / "methods.md").read_text("utf-8")


def test_the_methods_of_immunostains_have_their_grading_and_nothing_of_he(stained):
    text, document = prose(stained), (stained / "methods.md").read_text("utf-8")

    assert all(it in text for it in ("Ki-67", "nucleus", "CD8", "cytoplasm", "0.15, 0.4 and 0.7"))
    assert all(it in text for it in ("H-score", "Fitzgibbons 2014", DEFINITIONS["grade"]))
    unused = shipped_tissue_model().version, open_nuclei_model().card.version, "Lymphocyte", "H&E"
    assert not [it for it in unused if it in document.replace("repainted H&E", "")]
    entries = {row["column"]: row for row in table(stained, "dictionary.csv")}
    assert all(entry["definition"] for entry in entries.values())
    assert entries["h_score"]["unit"] == "0 to 300"


def test_thresholds_are_those_that_were_recorded(copy):
    def edit(manifest):
        for method in manifest["methods"].values():
            method["version"], method["defaults"]["most_unknown_nuclei"] = "9.8.7", 0.37

    edit_manifest(copy, edit)

    assert all(it in prose(copy) for it in ("9.8.7", "37%"))


def test_a_run_that_recorded_no_version_resumes_and_claims_none_for_its_old_rows(
    client, study, copy
):
    folder = RunFolder(copy)
    for entry in folder.manifest().slides:
        outcome = folder.stored(entry)
        for result in outcome.queries.values():
            result.method = ""
        folder.record(entry, outcome, {})
    folder.forget(folder.manifest().slides[0])
    edit_manifest(copy, lambda it: [it.pop(name) for name in ("methods", "slidequery_version")])

    summary = client.scan(study.parent / "list.csv", copy, **SCAN)

    assert (summary.done, summary.reused) == (5, 4)
    assert f"version {version('slidequery')} for 1 slide" in prose(copy)
    assert "not recorded for 4 slides" in prose(copy)


@pytest.mark.parametrize("run", ["0.1.0/finished", "0.2.0/runs/finished", "0.2.0/runs/taught"])
def test_a_run_of_an_earlier_release_is_given_nothing_of_todays(run, tmp_path):
    folder = RunFolder(shutil.copytree(ROOT / "tests/release" / run, tmp_path / "run"))

    write_overviews(folder, folder.manifest())

    text = prose(folder.path)
    assert "not recorded" in text
    assert shipped_tissue_model().version not in text
    assert not [term for term, definition in DEFINITIONS.items() if definition in text]


@pytest.mark.parametrize("name", ["methods.md", "dictionary.csv"])
def test_a_users_own_text_is_never_replaced(copy, name):
    folder, file = RunFolder(copy), copy / name
    ours, spare = file.read_bytes(), file.with_suffix(f".new{file.suffix}")
    file.write_bytes(mine := b"My own words. " + ours)

    (note,) = write_overviews(folder, folder.manifest())

    assert spare.name in note
    assert (file.read_bytes(), spare.read_bytes()) == (mine, ours)
    file.unlink()
    assert not write_overviews(folder, folder.manifest())
    assert (file.read_bytes(), spare.exists()) == (ours, False)


@pytest.mark.parametrize("name", ["summary.csv", "measurements.csv", "pooled.csv"])
def test_an_edited_table_is_kept_beside_the_new_one(copy, name):
    folder, file = RunFolder(copy), copy / name
    ours = file.read_bytes()
    file.write_bytes(mine := b"my grade," + ours)

    (note,) = write_overviews(folder, folder.manifest())

    (kept,) = copy.glob("*.edited-*")
    assert kept.name in note
    assert (kept.read_bytes(), file.read_bytes()) == (mine, ours)
    assert not write_overviews(folder, folder.manifest())


@pytest.mark.parametrize("file", ["summary.csv", "measurements.csv", "pooled.csv"])
def test_the_dictionary_defines_every_column_and_gives_each_figure_a_unit(study, file):
    entries = {row["column"]: row for row in table(study, "dictionary.csv") if row["file"] == file}
    rows = table(study, file)

    assert list(entries) == list(rows[0])
    assert all(entry["name"] and entry["definition"] for entry in entries.values())
    listed = [
        name for name, it in entries.items() if it["definition"] == entries["arm"]["definition"]
    ]
    assert listed == ["patient", "arm", "batch", HTML]
    units = {"_per_mm2": "per mm²", "_mm2": "mm²", "_nuclei": "count", "near": "count"}
    for name, entry in entries.items():
        ending = next((it for it in units if name.removesuffix("_low").endswith(it)), None)
        assert entry["unit"] == units.get(ending, entry["unit"])
        is_number = any(row[name].replace(".", "").isdigit() for row in rows)
        assert entry["unit"] or not is_number or name == "revision"


def test_the_citation_file_is_of_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lines = (ROOT / "CITATION.cff").read_text("utf-8").splitlines()

    assert {f"version: {project['version']}", f'title: "{SOFTWARE}"'} <= set(lines)
