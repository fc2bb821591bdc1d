import socket
from importlib.util import find_spec

import pytest

from benchmarks.scan_ray_nodes import QUIET, two_nodes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`"),
]
FIND, ASK = "stromal cells", "How many lymphocytes are there?"
FLAGS = ["--find", FIND, "--ask", ASK, "--vlm", "none"]


def test_ray_gives_the_local_results_though_a_node_is_killed(
    client, cohort, run, tmp_path, start_scan, wait_until, stamps, contents, full_size
):
    count = 20 if full_size else 8
    slides, caches = cohort(count), [tmp_path / "first", tmp_path / "second"]
    (slides / "broken.svs").write_bytes(b"not a slide")
    client.scan(slides, tmp_path / "local", find=FIND, ask=ASK, vlm="none")
    # Between them, the two sizes place actors both ways: by GPU, and by node.
    with two_nodes(list(map(str, caches)), gpus=0 if full_size else 1) as nodes:
        flags = [*FLAGS, "--ray", nodes.address]
        if full_size:
            start_scan(slides, "-o", tmp_path / "calm", *flags, **nodes.environment).communicate()
            assert contents(tmp_path / "calm") == contents(tmp_path / "local")
            for cache in caches:
                cache.rename(f"{cache}, used")
        scan = start_scan(slides, "-o", run, *flags, **nodes.environment)
        # An index is begun when a slide is taken, so the node dies with work in hand.
        wait_until(lambda: len(list(caches[1].glob("*.zarr"))) >= (4 if full_size else 1))
        nodes.kill_second()
        assert len(stamps(run)) < count
        said = scan.communicate(timeout=300)[1]
    assert f"{count} of {count + 1} slides done, 1 failed" in said
    first, second = ({path.name for path in cache.glob("*.zarr")} for cache in caches)
    assert first & second
    assert contents(run) == contents(tmp_path / "local")


def test_an_address_without_a_cluster(run_cli, cohort, run):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        done = run_cli("scan", cohort(1), "-o", run, *FLAGS, "--ray", address, **QUIET)
    assert done.returncode == 1
    assert f"Cannot join Ray at {address}" in done.stderr
