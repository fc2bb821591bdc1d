"""The reader's rule for typing slips, beside rapidfuzz's nearest word at several cut-offs.

python -m benchmarks.spelling

Slips are made at random in the glossary's terms. Ordinary words are those of its descriptions that
are no term themselves: one that is taken for a slip gets a sound expression refused.
"""

import random
import re
import string

from rapidfuzz import process
from rapidfuzz.distance import OSA

from pknet.knowledge.glossary import Role, glossary
from pknet.knowledge.spelling import fold, stems

SLIPS = 1000


def slip(word, chance):
    at, letter = chance.randrange(1, len(word) - 1), chance.choice(string.ascii_lowercase)
    head, tail = word[:at], word[at:]
    forms = [tail[1:], tail[0] + tail, letter + tail[1:], tail[1] + tail[0] + tail[2:]]
    return head + chance.choice(forms)


def main():
    known, chance = glossary(), random.Random(0)
    parts = {key for keys in known.phrases for key in keys}
    telling = (Role.TYPE, Role.FOREIGN, Role.FEATURE, Role.CONTEXT, Role.LINK, Role.AMOUNT)
    words = [k[0] for k, e in known.phrases.items() if len(k) == 1 and e.role in telling]
    words = [word for word in words if len(word) > 4 and word.isalpha()]
    slips = [(fold(slip(word, chance)), word) for word in chance.choices(words, k=SLIPS)]
    slips = [(typed, word) for typed, word in slips if typed not in parts]
    prose = re.findall("[a-z]{5,}", " ".join(term.looks for term in known.terms))
    ordinary = set(map(fold, prose)) - parts

    def nearest(cutoff):
        def suggest(key):
            if parts.intersection(stems(key)):
                return None
            score = OSA.normalized_similarity
            found = process.extractOne(key, words, scorer=score, score_cutoff=cutoff)
            return found and found[0]

        return suggest

    rules = {"the reader": known.suggest}
    rules |= {
        f"rapidfuzz at {cutoff}": nearest(cutoff) for cutoff in (0.75, 0.79, 0.82, 0.85, 0.88)
    }
    for name, suggest in rules.items():
        caught = sum(suggest(typed) is not None for typed, _ in slips) / len(slips)
        mistaken = sum(suggest(word) is not None for word in ordinary)
        print(f"{name}: catches {caught:.1%} of slips; takes {mistaken} of {len(ordinary)} words")


if __name__ == "__main__":
    main()
