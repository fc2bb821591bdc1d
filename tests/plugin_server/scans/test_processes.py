"""Scans in processes of their own: killed, interrupted, and side by side."""

import random
import re
import signal
import time

import pytest

QUERIES = ["stromal cells", "epithelial cells"]
FLAGS = [word for query in QUERIES for word in ("--find", query)]


@pytest.mark.slow
def test_a_killed_scan_resumes_to_the_same_results(
    client, cohort, run, tmp_path, start_scan, wait_until, stamps, contents, full_size
):
    count, kills = (20, 10) if full_size else (10, 2)
    slides, chance, finished = cohort(count), random.Random(1), {}
    command, cache = (slides, "-o", run, *FLAGS), {"SLIDEQUERY_CACHE": tmp_path / "cache"}
    for after in sorted(chance.randrange(1, count - 5) for _ in range(kills)):
        scan = start_scan(*command, **cache)
        starting = len(finished) >= after
        wait_until(lambda after=after: len(stamps(run)) >= after)
        time.sleep(chance.uniform(0, 3 if starting else 0.1))
        scan.kill()
        assert scan.wait() == -signal.SIGKILL
        assert finished.items() <= stamps(run).items()
        finished = stamps(run)
    last = start_scan(*command, **cache)
    assert f"{count} of {count} slides done ({len(finished)} in an" in last.communicate()[1]
    assert finished.items() <= stamps(run).items()
    client.scan(slides, tmp_path / "left alone", find=QUERIES)
    assert contents(run) == contents(tmp_path / "left alone")


@pytest.mark.slow
def test_two_scans_share_one_folder(client, cohort, run, tmp_path, start_scan, contents):
    slides = cohort(12)
    client.scan(slides, tmp_path / "alone", find=QUERIES)
    scans = [start_scan(slides, "-o", run, *FLAGS) for _ in "12"]
    said = "".join(scan.communicate()[1] for scan in scans)
    assert [scan.returncode for scan in scans] == [0, 0]
    assert sum(map(int, re.findall(r"\((\d+) in an earlier", said))) == 12  # none was done twice
    assert contents(run) == contents(tmp_path / "alone")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_scan_leaves_a_summary(
    client, cohort, run, start_scan, wait_until, stamps, rows, stop
):
    slides = cohort(20)
    client.index(slides / "s0.tiff")
    scan = start_scan(slides, "-o", run, *FLAGS)
    wait_until(lambda: stamps(run))
    scan.send_signal(stop)
    assert scan.communicate()[1].endswith("Stopped. The same command resumes the scan.\n")
    assert scan.returncode == 130
    assert len(rows(run)) == 2 * len(stamps(run)) < 40
