from pathlib import Path

import pytest

from docs import reference
from plugin_server import errors
from plugin_server.core.settings import Settings, load_settings


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDEQUERY_CONFIG", str(tmp_path / "settings.toml"))
    return tmp_path / "settings.toml"


def test_flags_beat_variables_which_beat_the_file(file, monkeypatch):
    file.write_text("max_requests = 1\nmax_upload_gb = 1\nmax_cache_gb = 1")
    monkeypatch.setenv("SLIDEQUERY_MAX_UPLOAD_GB", "2")
    monkeypatch.setenv("SLIDEQUERY_MAX_CACHE_GB", "2")

    settings = load_settings(max_cache_gb=3, max_requests=None)

    assert (settings.max_requests, settings.max_upload_gb, settings.max_cache_gb) == (1, 2, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_file_may_come_from_any_editor(file, encoding):
    file.write_bytes("tls_ca = '~/é.pem'\r\n".encode(encoding))

    assert load_settings().tls_ca == Path.home() / "é.pem"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("devcie = 'cpu'", "Did you mean device"),
        ("device = 'gpu'", "device"),
        ('cache = "C:\\slides"', "single quotes"),
        ("format_version = 2", "format_version"),
        ("token = 12345678", "token"),
        (None, "no file"),
    ],
)
def test_a_wrong_file_is_explained(file, text, words):
    if text:
        file.write_text(text)

    with pytest.raises(errors.SlideQueryError, match=words) as caught:
        load_settings()

    assert "12345678" not in str(caught.value)


def test_the_manual_lists_every_setting():
    manual = reference.PAGE.read_text("utf-8")

    assert [name for name in Settings.model_fields if f"- `{name}`" not in manual] == []
