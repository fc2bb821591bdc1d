"""The systemd unit's environment, with its folders moved under a temporary one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import plugin_server
from tests.plugin_server.operations.teach.drawing import VIEW, skin_examples

UNIT = (Path(__file__).parents[3] / "deploy" / "slidequery.service").read_text()


def values(key):
    return " ".join(re.findall(f"^{key}=(.*)", UNIT, re.MULTILINE)).split()


def test_the_service_keeps_a_taught_model_though_its_home_is_read_only(demo_slide, tmp_path):
    writable = [tmp_path / "var/cache" / name for name in values("CacheDirectory")]
    writable += [tmp_path / "var/lib" / name for name in values("StateDirectory")]
    for folder in writable:
        folder.mkdir(parents=True)
    (home := tmp_path / "home").touch()  # not even root can write under a file
    own = dict(pair.replace("=", f"={tmp_path}").split("=") for pair in values("Environment"))
    others = {k: v for k, v in os.environ.items() if not k.startswith(("SLIDEQUERY_", "XDG_"))}
    command = [sys.executable, "-m", "plugin_server", "serve", "--port", "0"]

    with subprocess.Popen(
        command,
        cwd=demo_slide.parent,
        env=others | own | {"HOME": str(home)},
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        try:
            address = next(line for line in run.stderr if line.startswith("gRPC")).split()[-1]
            with plugin_server.connect(address) as client:
                taught = client.teach(demo_slide.name, skin_examples(), name="skin", region=VIEW)
        finally:
            run.terminate()

    assert taught.summary.model == "skin"
    for path in [*map(Path, own.values()), next(tmp_path.rglob("skin.safetensors"))]:
        assert any(map(path.is_relative_to, writable))
