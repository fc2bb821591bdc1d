"""Reading the text files that users bring, however their editor saved them."""

import codecs
import io
from pathlib import Path

from plugin_server.errors import NotFoundError, RequestError


def encodable(text: str) -> str:
    """`text` with lone surrogates spelt out, as in `\\udcff`, so that it can be saved as UTF-8.

    Undecodable file names and a model's output can hold them.
    """
    return text.encode(errors="backslashreplace").decode()


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, without a byte-order mark and with plain newlines."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path}. Check the name and the folder.") from None
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}. Give a readable file.") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif data[1:4:2] == b"\0\0":
        encodings = ["utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
        except UnicodeError:
            continue
        if "\0" not in text:
            return text
    raise RequestError(f"{path} is not a text file. Save it as UTF-8 text.")
