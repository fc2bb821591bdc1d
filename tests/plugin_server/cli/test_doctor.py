"""`slidequery doctor`, and the advice that differs between computers."""

import os
import platform
import socket
import sys

import pytest

from plugin_server import errors
from plugin_server.qupath.process import require_qupath
from plugin_server.rpc.connect_server import ConnectServer


def test_doctor_gives_each_part_its_own_state_and_remedy(run_cli, server, tmp_path):
    done = run_cli(
        *("doctor", "--server", server.address),
        SLIDEQUERY_WEIGHTS="absent.safetensors",
        SLIDEQUERY_DEVICE="cpu",
        PAQUO_QUPATH_DIR=str(tmp_path),
        PAQUO_QUPATH_SEARCH_DIRS="[]",
        PAQUO_QUPATH_SEARCH_CONDA="false",
    )

    lines = {line.split()[1]: line for line in done.stdout.splitlines()}
    assert {part: line.split()[0] for part, line in lines.items()} == {
        **dict.fromkeys(["settings", "cache", "readers", "devices", "models", "server"], "ok"),
        "pknet": "FAIL",
        "vlm": "note",
        "qupath": "note",
    }
    assert "absent.safetensors" in lines["pknet"]
    assert "tumour and benign alike" in lines["models"]
    assert "hf auth login" in lines["vlm"]
    assert "PAQUO_QUPATH_DIR" in lines["qupath"]
    assert done.returncode == 1


@pytest.mark.skipif(platform.system() != "Linux", reason="it lays QuPath out as on Linux")
def test_a_qupath_that_was_installed_for_one_user_is_found(tmp_path, monkeypatch):
    pytest.importorskip("paquo")
    for name in [name for name in os.environ if name.startswith("PAQUO_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    (tmp_path / "QuPath-0.7.0/lib/app").mkdir(parents=True)
    (tmp_path / "QuPath-0.7.0/lib/runtime/lib/server").mkdir(parents=True)
    (tmp_path / "QuPath-0.7.0/lib/runtime/lib/server/libjvm.so").touch()

    require_qupath()


def test_windows_is_told_about_its_reserved_ports(engine, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as held, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(errors.RequestError, match=r"excludedportrange.*--http-port"):
            ConnectServer(engine, "127.0.0.1", held.getsockname()[1])
