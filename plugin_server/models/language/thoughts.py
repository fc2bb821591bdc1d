"""Keeping what a model thinks aloud out of its answer."""

import re
from collections.abc import Callable

MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",
    "<unused94>": "<unused95>",  # MedGemma
}
"""What opens a thought, and what closes it."""
THINKING_TOKENS = 4096
"""Added to the limit of a model that turns out to think."""
ONLY_THOUGHT = (
    "spent all its tokens on thinking, and gave no answer. "
    "Choose a model that answers directly, such as the instruct variant of this one"
)
_OPENING, _CLOSING = ("|".join(map(re.escape, marks)) for marks in (MARKS, MARKS.values()))


def answer_in(text: str) -> str:
    """`text` without its thoughts. A chat template may have opened the first one itself."""
    *thoughts, rest = re.split(_CLOSING, text)
    said = [parts[0] for part in thoughts if len(parts := re.split(_OPENING, part)) > 1]
    return "".join([*said, re.split(_OPENING, rest)[0]]).lstrip()


class AnswerStream:
    """Takes a reply in pieces, and gives `on_text` those that are not thoughts."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._pieces: list[str] = []
        self._held = ""
        self._thinking = False
        self.shown = 0
        """Characters that `on_text` has had."""
        self.thought = False

    def add(self, piece: str) -> None:
        """Take the next piece. What may be the start of a mark is held back until that is known."""
        self._pieces.append(piece)
        text = self._held + piece
        while mark := re.search(f"({_OPENING})|{_CLOSING}", text):
            self._show(text[: mark.start()] if mark[1] else "")
            text, self._thinking, self.thought = text[mark.end() :], bool(mark[1]), True
        start = max(text.rfind("<"), text.rfind("["), 0)
        begun = any(mark.startswith(text[start:]) for pair in MARKS.items() for mark in pair)
        text, self._held = (text[:start], text[start:]) if begun else (text, "")
        self._show(text)

    def finish(self) -> str:
        """Pass on what was held back, and return the whole answer."""
        self._show(self._held)
        self._held = ""
        return answer_in("".join(self._pieces))

    def _show(self, text: str) -> None:
        if not self._thinking and (text := text if self.shown else text.lstrip()):
            self.shown += len(text)
            self._on_text(text)
