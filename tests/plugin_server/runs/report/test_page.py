"""The report in Chromium, offline."""

import csv
import json
import shutil
from contextlib import contextmanager

import pytest

from benchmarks.scan_cohort import crops, multiply_run, write_slide
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.report import page as report

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH"),
]
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
]
HTML = "<img src=x onerror=alert(1)>"
BREAKOUT = "</script><script>alert(2)</script><!-- $style"
FIND, ASK = "stromal cells", f"Describe the lymphocytes. {BREAKOUT}"


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    names = ["a.tiff", f"{HTML}.tiff", "c.tiff"]
    for name, crop in zip(names, crops(512, seed=5), strict=False):
        write_slide(folder / name, crop)
    lines = [f"{name};{BREAKOUT}" for name in [*names, f"lost {HTML}.svs"]]
    (folder / "list.csv").write_text("\n".join([f"slide;{HTML}", *lines]))
    client.scan(folder / "list.csv", folder / "run", find=FIND, ask=ASK, vlm="none", measure=True)
    return folder / "run"


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """Open a report, away from its run. Any request, error or dialog fails the test."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)

        @contextmanager
        def opened(run):
            alone = tmp_path_factory.mktemp("mailed") / "report.html"
            shutil.copy(run / "report.html", alone)
            page, faults, urls = browser.new_page(offline=True), [], []
            for event in ("pageerror", "console", "dialog"):
                page.on(event, lambda fault: faults.append(fault))
            page.on("request", lambda request: urls.append(request.url))
            page.goto(alone.as_uri())
            yield page
            assert not faults
            assert [url for url in urls if not url.startswith("data:")] == [alone.as_uri()]
            page.close()

        yield opened
        browser.close()


def open_tab(page, text):
    page.get_by_role("link", name=text).click()
    playwright.expect(page.locator("#title")).to_contain_text(text)


def test_slides_are_ranked_with_their_boxes_heat_and_crops(visit, run):
    with (run / "summary.csv").open(encoding="utf-8") as file:
        rows = [
            row for row in csv.DictReader(file) if (row["query"], row["status"]) == (FIND, "done")
        ]
    with visit(run) as page:
        assert page.inner_text("#totals") == "4 slides: 3 done, 1 failed"
        assert "Searched for" in page.inner_text("#caveats")
        share = "outline_share" if rows[0]["outline_share"] else "box_share"
        for order, column in (("best", "best_score"), ("share", share)):
            page.select_option("#order", order)
            ranked = sorted(rows, key=lambda row, column=column: -float(row[column]))
            titles = [f"{rank}. {row['slide']}" for rank, row in enumerate(ranked, 1)]
            assert page.locator("h3").all_inner_texts() == titles
        first, hits = page.locator("article").first, int(ranked[0]["hits"])
        assert first.locator(".boxes rect").count() == hits
        assert first.locator(".crops image").count() == min(hits, 4)
        best = json.loads((run / ranked[0]["geojson"]).read_bytes())["features"][0]
        left = min(x for x, _ in best["geometry"]["coordinates"][0])
        assert int(first.locator(".boxes rect").first.get_attribute("x")) == round(left)
        decode = """images => Promise.all(images.map(async (element) => {
            const image = Object.assign(new Image(), { src: element.getAttribute("href") });
            return image.decode().then(() => image.width);
        }))"""
        assert first.locator("image").evaluate_all(decode)[:3] == [320, 48, 192]
        assert first.locator(".heat").is_visible()
        page.uncheck("#heat")
        assert not first.locator(".heat").is_visible()


def test_answers_and_failures_show_all_text_literally(visit, run):
    with visit(run) as page:
        open_tab(page, "Describe")
        assert page.inner_text("#title") == ASK
        assert page.input_value("#order") == "Lymphocyte"
        page.fill("#filter", "onerror")
        (card,) = page.locator("article").all()
        assert f"{HTML}.tiff" in card.inner_text()
        assert f"{HTML}: {BREAKOUT}" in card.inner_text()
        assert "[1] Measured:" in card.inner_text()
        assert card.locator(".crops image").count() >= 1
        open_tab(page, "Failures")
        assert f"lost {HTML}.svs. Check the name" in page.inner_text("article .bad")
        assert page.locator("img").count() == 0


def test_a_measurement_is_plotted_by_a_column_of_the_list(visit, run):
    with (run / "measurements.csv").open(encoding="utf-8") as file:
        values = sorted(float(row["nuclei"]) for row in csv.DictReader(file) if row["nuclei"])
    with visit(run) as page:
        open_tab(page, "Measurements")
        page.select_option("#measure", label="nuclei")
        page.select_option("#group", label=HTML)
        left, middle, right = (
            float(dot.get_attribute("cx")) for dot in page.locator("#plot circle").all()
        )
        expected = (values[1] - values[0]) / (values[2] - values[0])
        assert (middle - left) / (right - left) == pytest.approx(expected)
        assert f"n 3, median {values[1]:.0f}" in page.text_content("#plot")
        assert BREAKOUT in page.text_content("#plot .group")
        assert "Stroma" in page.locator("article figcaption").first.inner_text()
        page.click("#all summary")
        plots = page.locator("#plots figure")
        playwright.expect(plots).to_have_count(page.locator("#measure option").count())


def test_a_thousand_slides_are_shown_a_page_at_a_time(visit, run, tmp_path, monkeypatch):
    folder = multiply_run(RunFolder(run), tmp_path / "large", 1000)
    monkeypatch.setattr(report, "CROP_BYTES", 1 << 20)
    monkeypatch.setattr(report, "OVERVIEW_BYTES", 4 << 20)
    report.write_report(folder, folder.manifest(), folder.path / "report.html")
    assert (folder.path / "report.html").stat().st_size < 7 << 20
    with visit(folder.path) as page:
        assert page.inner_text("#range") == "1 to 25 of 1,000 slides"
        assert page.locator("article .overview").count() == 25
        page.click("#next")
        assert page.inner_text("h3").startswith("26. ")
        page.select_option("#page", "Page 40")
        assert page.is_disabled("#next")
        assert "pictures are left out" in page.locator("article").last.inner_text()
        page.fill("#filter", "slide-0777")
        assert page.inner_text("#range") == "1 to 1 of 1 slide"
