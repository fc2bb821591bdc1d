"""Has a language model write the visible features of terms: H(T, P) in the PKNet paper."""

import contextlib
import os
import re
from pathlib import Path
from typing import Protocol

from pknet.knowledge.glossary import Knowledge
from pknet.knowledge.phrases import VAGUE, Phrase, phrases_of

CACHE_VERSION = 1
MAX_TERMS = 12
MAX_CHARACTERS = 300
PROMPT = (
    'In one sentence, describe how "{term}" looks under the microscope in a tissue section '
    "stained with haematoxylin and eosin. Give only visible features, such as shape, size, "
    "colour and arrangement."
)

_PREAMBLE = (
    r"(?:(?:sure|certainly|of course|okay|ok|absolutely|great question)\b[,.!:]*\s*"
    r"|(?:here(?:'s|\u2019s| is| are)|below is|i(?:'d| would) be (?:happy|glad))"
    r"\b[^:.!\n]*[:.!\n]\s*"
    r"|(?:answer|description|response|assistant|in one sentence)\s*[:,]\s*)+"
)
_USELESS = r"\b(?:sorry|as an ai|language model|i (?:cannot|can.t|am|do not|don.t)|i.m)\b|\?$"
_VISIBLE = (
    r"\b(?:cell|nucle|cytoplasm|pink|purple|blue|red\b|brown|dark|pale|clear|round|oval|spindle"
    r"|elongat|large|small|dense|cluster|sheet|gland|fib|collagen|irregular|thin|thick|granul"
    r"|layer|space|eosinophil|basophil|pack)"
)


class LanguageModel(Protocol):
    @property
    def name(self) -> str:
        """Shown as the source of what the model writes, and part of the cache key."""

    def complete(self, prompt: str) -> str:
        """The model's reply to one user message."""


def explain(
    text: str, model: LanguageModel | None = None, cache: Path | None = None
) -> tuple[Knowledge, ...]:
    """One sentence on how each term of `text` looks, from `model` or else from the glossary.

    The model is also asked about words that the glossary lacks. A useless reply gives way to the
    glossary, and an error of the model is raised. `cache` is a folder for the replies.
    """
    known = []
    for at, (term, looks) in enumerate(_terms(text)):
        if model and at < MAX_TERMS and (written := _clean(_ask(model, term, cache), term)):
            known.append(Knowledge(term, written, model.name))
        elif looks:
            known.append(Knowledge(term, looks))
    return tuple(known)


def _terms(text: str) -> list[tuple[str, str]]:
    """Terms as typed, with the glossary's sentence. An unknown one takes its noun along."""
    runs: list[list[Phrase]] = []
    open_run = False
    for phrase in phrases_of(text):
        unknown = not (phrase.term or phrase.use) and any(map(str.isalpha, phrase.typed))
        is_noun = phrase.use == VAGUE and not phrase.term
        if (
            open_run
            and (unknown or is_noun)
            and not text[runs[-1][-1].end : phrase.start].strip(" -")
        ):
            runs[-1].append(phrase)
        elif unknown or phrase.term:
            runs.append([phrase])
        open_run = unknown
    terms: dict[str, tuple[str, str]] = {}
    for run in runs:
        typed, term = " ".join(text[run[0].start : run[-1].end].split()), run[0].term
        terms.setdefault(
            term.name if term else typed.casefold(), (typed, term.looks if term else "")
        )
    return list(terms.values())


def _ask(model: LanguageModel, term: str, cache: Path | None) -> str:
    prompt = PROMPT.format(term=term if any(map(str.isupper, term[1:])) else term.lower())
    if cache is None:
        return model.complete(prompt)
    import hashlib
    import json

    key = {"version": CACHE_VERSION, "model": model.name, "prompt": prompt}
    path = cache / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.json"
    with contextlib.suppress(OSError, ValueError):
        stored = json.loads(path.read_bytes())
        reply = stored.pop("reply", None) if isinstance(stored, dict) else None
        if isinstance(reply, str) and stored == key:
            return reply
    reply = model.complete(prompt)
    if reply.strip():  # An empty reply is more often a passing fault than an answer.
        _store(path, json.dumps({**key, "reply": reply}))
    return reply


def _store(path: Path, content: str) -> None:
    """Write whole or not at all. A cache that cannot be written only costs time."""
    partial = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(content, encoding="utf-8")
        partial.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def _clean(reply: str, term: str) -> str | None:
    """The first sentence of a reply that names something visible, if there is one."""
    text = re.sub(r"(?s)^.*</think>|<think>.*", "", reply)
    text = re.sub(r"(?m)^\s*(?:[-•]|\d+[.)])\s+|[*#`]", "", text).strip()
    text = re.sub(f"(?i)^{_PREAMBLE}", "", text).lstrip('"“ ')
    text = re.sub(rf'(?i)^{re.escape(term)}"?\s*(?::|\s[-–—])\s*', "", text)
    for sentence in re.split(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])[\"”]?\s+|\n", text)[:3]:
        sentence = " ".join("".join(c if c.isprintable() else " " for c in sentence).split())
        said = sentence.lower().replace(term.lower(), "")
        words = re.findall(r"\w+", said)
        if re.search(_USELESS, said):
            return None
        echoed = "only visible features" in said or "describe how" in said
        if echoed or said.endswith(":") or len(set(words)) < max(4, len(words) / 2):
            continue
        if re.search(_VISIBLE, said):
            if len(sentence) > MAX_CHARACTERS:
                sentence = sentence[:MAX_CHARACTERS].rsplit(" ", 1)[0]
            return sentence[0].upper() + sentence[1:].rstrip('.!,;"”') + "."
    return None
