"""Reading the text files that users bring, however their editor saved them."""

import gzip
import io
import zipfile
import zlib
from pathlib import Path

from plugin_server.errors import LimitError, NotFoundError, RequestError

ENCODINGS = ["utf_8", "utf_16", "cp1252", "utf_16_le"]
"""In order of preference, where the bytes make sense in several."""
MAX_UNPACKED_BYTES = 2 << 30
_MOST_PACKING, _ALWAYS_UNPACKED_BYTES = 100, 16 << 20
"""Indented GeoJSON shrinks to about a thirtieth. Only filler shrinks to a hundredth."""


def encodable(text: str) -> str:
    """`text` with lone surrogates spelt out, as in `\\udcff`, so that it can be saved as UTF-8.

    Undecodable file names and a model's output can hold them.
    """
    return text.encode(errors="backslashreplace").decode()


def read_text(path: Path) -> str:
    """A file's text, without a byte-order mark and with plain newlines.

    It may be in UTF-8, UTF-16 or Windows-1252, and packed by gzip or alone in a zip.
    """
    from charset_normalizer import from_bytes

    try:
        data = _unpacked(path)
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path}. Check the name and the folder.") from None
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise RequestError(f"Cannot unpack {path} ({error}). Export or copy it again.") from None
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}. Give a readable file.") from None
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=3)
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in str(match):
        raise RequestError(f"{path} is not a text file. Save it as UTF-8 text.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def _unpacked(path: Path) -> bytes:
    data = path.read_bytes()
    most = min(max(_MOST_PACKING * len(data), _ALWAYS_UNPACKED_BYTES), MAX_UNPACKED_BYTES)
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(most + 1)
    elif data.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        # The Finder adds hidden files of its own.
        names = [n for n in archive.namelist() if n.rpartition("/")[2][:1] not in ("", ".")]
        if len(names) != 1:
            raise RequestError(
                f"{path} is not a text file, but an archive of {len(names)} files. "
                "Give one of them, as UTF-8 text."
            )
        data = archive.open(names[0]).read(most + 1)
    if len(data) > most:
        raise LimitError(
            f"{path} holds over {most >> 20:,} MB of text. Unpack it yourself, or export a part."
        )
    return data
