"""How much of a list of expressions the reader takes.

    python benchmarks/expressions.py [FILE] [--sample 30 --seed 0]

FILE has one expression a line. `--sample` also prints readings, to be checked by eye.
"""

import argparse
import io
import random
import sys
from collections import Counter
from pathlib import Path

from plugin_server.api.requests import Scope
from plugin_server.core.settings import Settings
from plugin_server.operations.reading import cards_for
from plugin_server.query import Vocabulary, WordingError, describe, read_expression

REFPATH = Path(__file__).resolve().parents[2] / "shared/reference/refpath-expressions.txt"
VOCABULARY = Vocabulary.of(*cards_for(Settings(), Scope(), None, True), assumed=True)
GRADES = "read", "refused with an offer", "refused"


def judge(expression: str) -> tuple[str, tuple[str, ...], str]:
    """What became of it, the words in the way, and the reading or the refusal."""
    try:
        reading = read_expression(expression, VOCABULARY)
    except WordingError as error:
        return GRADES[1 if error.facts["offer"] else 2], error.facts["words"], str(error)
    return GRADES[0], reading.unused, describe(reading.query)


def main() -> None:
    parser = argparse.ArgumentParser(description="Share of expressions that are understood.")
    parser.add_argument("file", nargs="?", type=Path, default=REFPATH)
    parser.add_argument("--sample", type=int, default=0, help="readings to print")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        lines = arguments.file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        parser.error(f"{error}. Give a UTF-8 file with one expression a line.")
    results = [(line, *judge(line)) for line in lines if line.strip()]
    if not results:
        parser.error(f"{arguments.file} holds no expressions.")

    print(f"{len(results)} expressions")
    for grade in GRADES:
        found = [words for _, given, words, _ in results if given == grade]
        common = Counter(word.lower() for words in found for word in words).most_common(5)
        print(f"{grade:>21}: {len(found):5} {len(found) / len(results):6.1%}", end="  ")
        print(", ".join(f"{word} ({count})" for word, count in common))
    sample = random.Random(arguments.seed).sample(results, min(arguments.sample, len(results)))
    for expression, grade, _, text in sample:
        print(f"\n{expression}\n  {grade}: {text}")


if __name__ == "__main__":
    main()
