"""The spellings that are one slip of the finger away from a word."""

from functools import cache
from string import ascii_lowercase

from matchtree_core.models.text.words import is_unspaced, words_of

_BLOCK = 128
"""Code points. An alphabet lies within one such block of Unicode."""


def one_edit_away(word: str) -> list[str]:
    """With a letter left out, added, changed, or swapped with the next. A number has no typos."""
    if len(word) < 2 or word.isdigit() or is_unspaced(word):
        return []
    letters = [
        letter for block in sorted({ord(each) // _BLOCK for each in word})[:2] for letter in _alphabet(block)
    ]
    edits = []
    for place in range(len(word) + 1):
        head, tail = word[:place], word[place:]
        edits += [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        edits += [head + letter + rest for rest in (tail, tail[1:]) for letter in letters]
    return [each for each in dict.fromkeys(edits) if each != word]


@cache
def _alphabet(block: int) -> str:
    if not block:
        return ascii_lowercase
    characters = map(chr, range(block * _BLOCK, (block + 1) * _BLOCK))
    return "".join(each for each in characters if words_of(each) == [each])
