import pytest

from plugin_server.core.text import read_text

TEXTS = [
    "20×.svs",
    "€5",
    "é",
    "Größe.svs",
    "a,b\n1,2\n",
    "slide;µm\nÅsa 1.svs;0,25\n",
    "fat",
    "±½°",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", TEXTS)
def test_even_a_short_text_is_read_as_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))

    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize("text", TEXTS[3:7])
def test_utf_16_needs_no_byte_order_mark(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode("utf-16-le"))

    assert read_text(tmp_path / "file") == text
