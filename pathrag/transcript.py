"""The text of an answer, built so that its streamed pieces add up to the whole."""

import re

from pathrag.chat import OnText, Reply

# Control codes could drive a terminal, and half a surrogate pair cannot be saved as UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def spoken(reply: Reply) -> str:
    """A reply's text as it is shown, with an ellipsis if the model did not finish."""
    text = printable(reply.text).strip()
    return text + ("…" if text and (reply.truncated or reply.failure) else "")


class Transcript:
    def __init__(self, on_text: OnText | None) -> None:
        self.text = ""
        self._on_text = on_text
        self._heard = ""
        self._shown = 0

    def paragraph(self, text: str) -> None:
        if text:
            self._write(("\n\n" if self.text else "") + printable(text))

    def hear(self, opening: str, piece: str) -> None:
        """Add a piece of a reply. Its first word brings `opening`, which starts a paragraph."""
        self._heard += piece
        self._show(opening, printable(self._heard).strip())

    def finish(self, opening: str, reply: Reply) -> None:
        """Add what was not yet heard of `reply`, and get ready for another."""
        self._show(opening, spoken(reply))
        self._heard, self._shown = "", 0

    def _show(self, opening: str, text: str) -> None:
        if len(text) > self._shown:
            if not self._shown:
                self.paragraph(opening)
            self._write(text[self._shown :])
            self._shown = len(text)

    def _write(self, piece: str) -> None:
        self.text += piece
        if self._on_text:
            self._on_text(piece)
