import threading
from contextlib import closing

import pytest

import plugin_server
from benchmarks.scan_cohort import crops, write_slide
from plugin_server.api.operations import CANCEL_SCAN, START_SCAN, WATCH_SCAN
from plugin_server.api.scans import RunRequest, ScanRequest
from plugin_server.core.jobs import Job
from plugin_server.core.settings import load_settings
from plugin_server.errors import AccessError, LimitError, NotFoundError, RequestError, WorkerError
from plugin_server.rpc.grpc_client import RemoteEngine
from plugin_server.rpc.grpc_server import GrpcServer
from plugin_server.runs.folder import RunFolder
from plugin_server.scans.engine import ScanEngine

STROMA = "stromal cells"


@pytest.fixture
def lab(client, borrowing_engine, cohort, tmp_path, monkeypatch):
    """A server that shares four indexed slides, and a client of it."""
    slides = cohort(4)
    monkeypatch.chdir(slides)
    for slide in slides.iterdir():
        client.index(slide)
    settings = load_settings(runs=tmp_path / "runs", max_scans=1)
    with closing(borrowing_engine(settings, [slides])) as engine:
        server = GrpcServer(engine, "127.0.0.1", 0)
        with closing(RemoteEngine(server.address, settings)) as remote:
            remote.engine, remote.client = engine, plugin_server.Client(remote)
            remote.call = lambda operation, request: remote.run(operation, request, Job()).summary
            yield remote
        server.stop()


def test_a_server_scans_into_its_own_folder(lab, client, tmp_path, run, contents):
    events = []
    summary = lab.client.scan("*.tiff", "study", find=STROMA, on_event=events.append)
    assert (summary.run, summary.state, summary.done) == ("study", "finished", 4)
    assert events
    client.scan(tmp_path / "slides" / "*.tiff", run, find=STROMA)
    assert contents(tmp_path / "runs" / "study") == contents(run)


def test_start_cancel_and_resume(lab, tmp_path, wait_until, rows):
    request, named = ScanRequest(input=".", run="a", find=[STROMA]), RunRequest(run="a")
    lab.client.scan(".", "a", find=STROMA, shard="0/4")
    folder = RunFolder(tmp_path / "runs" / "a")
    with folder.claiming(folder.manifest().slides[3], None):  # so that the scan cannot end
        assert lab.call(START_SCAN, request).state == "running"
        wait_until(lambda: lab.call(START_SCAN, request).done == 3)
        with pytest.raises(RequestError, match="Another scan is running"):
            lab.call(START_SCAN, request.model_copy(update={"find": ("lymphocytes",)}))
        with pytest.raises(LimitError):
            lab.call(START_SCAN, request.model_copy(update={"run": "b"}))
        stopped = lab.call(CANCEL_SCAN, named)
    assert (stopped.state, stopped.done, len(rows(folder.path))) == ("stopped", 3, 3)
    assert lab.call(WATCH_SCAN, named) == stopped
    with closing(ScanEngine(lab.engine.settings)) as restarted:
        later = restarted.run(WATCH_SCAN, named, Job()).summary
        assert (later.state, later.slides, later.done) == ("stopped", 4, 3)
    assert lab.client.scan(".", "a", find=STROMA).reused == 3
    with pytest.raises(NotFoundError):
        lab.call(WATCH_SCAN, RunRequest(run="unheard-of"))


def test_a_scan_stands_still_while_a_query_runs(lab, tmp_path, stamps):
    asking, go_on = threading.Event(), threading.Event()

    def linger(_event):
        asking.set()
        go_on.wait(60)

    local = plugin_server.Client(lab.engine)
    slide, run = tmp_path / "slides" / "s0.tiff", tmp_path / "runs" / "a"
    query = threading.Thread(target=local.find, args=(slide, STROMA), kwargs={"on_event": linger})
    query.start()
    asking.wait()
    lab.call(START_SCAN, ScanRequest(input=".", run="a", find=[STROMA]))
    query.join(1)
    assert not stamps(run)
    go_on.set()
    assert lab.call(WATCH_SCAN, RunRequest(run="a")).done == 4
    query.join()


def test_a_query_does_not_wait_for_a_slide_that_a_scan_is_indexing(lab, tmp_path, monkeypatch):
    indexing, go_on, waited_out = threading.Event(), threading.Event(), []

    def busy_worker(*_):
        indexing.set()
        waited_out.append(not go_on.wait(20))
        raise WorkerError("Not now.")

    monkeypatch.setattr(lab.engine.pool, "map", busy_worker)
    write_slide(tmp_path / "slides" / "new.tiff", next(crops(256, seed=78)))
    lab.call(START_SCAN, ScanRequest(input="new.tiff", run="a", find=[STROMA]))
    assert indexing.wait(60)
    assert lab.client.ask("s0.tiff", "How many nuclei are there?", vlm="none").summary.conclusion
    go_on.set()
    assert lab.call(WATCH_SCAN, RunRequest(run="a")).failed == 1
    assert waited_out == [False]


@pytest.mark.parametrize(
    "wish",
    [
        {"run": "../elsewhere"},
        {"run": ".."},
        {"slides": ".."},
        {"slides": "../*/*.tiff"},
        {"queries": "../queries.txt"},
        {"ray": "auto"},
        {"weights": "s0.tiff"},
        {"ask": "What is this?", "vlm": "http://127.0.0.1:1/v1"},
    ],
)
def test_a_client_stays_within_bounds(lab, tmp_path, wish):
    with pytest.raises(AccessError):
        lab.client.scan(**{"slides": ".", "run": "a", "find": STROMA} | wish)
    assert [path.name for path in tmp_path.iterdir()] == ["slides"]


def test_lists_and_links_do_not_lead_outside(lab, tmp_path, samples, rows):
    (tmp_path / "slides" / "link.tiff").symlink_to(samples[0])
    (tmp_path / "slides" / "l.txt").write_text(f"s0.tiff\nlink.tiff\n{samples[1].as_uri()}\n")
    summary = lab.client.scan("l.txt", "a", find=STROMA)
    assert (summary.done, summary.failed) == (1, 2)
    assert all("outside the folders" in failure.cause for failure in summary.failures)
    assert [bool(row["fingerprint"]) for row in rows(tmp_path / "runs/a")] == [True, False, False]
