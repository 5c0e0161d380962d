"""An arm's text and attributes as hashed features, which need no vocabulary and suit any script.

A saved model's weights go by these hashes, so any change here needs a new version of its file.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from unicodedata import category, normalize
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array

BUCKETS = 2**18  # for text, and as many again for attributes
_LONGEST_TEXT, _LONGEST_RUN = 500, 5  # in characters
# How much each kind of feature of a text weighs, beside the others.
_RUNS, _WORDS, _PAIRS, _STYLE = 1.0, 0.75, 0.6, 0.6


class Description(NamedTuple):
    text: str
    attributes: Mapping[str, str]


def text_features(arms: Sequence[Description]) -> csr_array:
    """(arms, BUCKETS)."""
    return _matrix(_of_text(arm.text) for arm in arms)


def attribute_features(arms: Sequence[Description]) -> csr_array:
    pairs = ([f"{_folded(k)}\0{_folded(v)}" for k, v in arm.attributes.items()] for arm in arms)
    return _matrix(dict.fromkeys(own, 1.0) for own in pairs)


def _folded(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().split())


def _of_text(given: str) -> dict[str, float]:
    """Runs of characters stand in for words in scripts that have no spaces."""
    if not (text := _folded(given[:_LONGEST_TEXT])):
        return {}
    padded, words = f" {text} ", "".join(map(_apart, text)).split()
    lengths = range(1, _LONGEST_RUN + 1)
    runs = {padded[n : n + size] for size in lengths for n in range(len(padded) - size + 1)}
    pairs = {f"\1{first} {second}" for first, second in pairwise(["", *words, ""])}
    features = {f"\3{name}": _STYLE * own for name, own in _style(given, text, words).items()}
    for kind, weight in ((runs, _RUNS), ({f"\2{word}" for word in words}, _WORDS), (pairs, _PAIRS)):
        features |= dict.fromkeys(kind, weight / math.sqrt(len(kind)))
    return features


@cache
def _apart(character: str) -> str:
    """By category, since a regular expression would cut a word at each of Hindi's vowel signs."""
    return f" {character} " if category(character)[0] in "PS" else character


def _style(given: str, text: str, words: Sequence[str]) -> dict[str, float]:
    return {
        "characters": math.log(len(text) / 60),
        "words": math.log(len(words) / 12),
        "word length": math.log(len(text) / len(words) / 5),
        "digit": any(map(str.isdigit, text)) * 0.7,
        "question": any(mark in text for mark in "?\u061f") * 0.7,
        "exclamation": ("!" in text) * 0.7,
        "capitals": any(len(word) > 1 and word.isupper() for word in given.split()) * 0.7,
    }


def _matrix(rows: Iterable[Mapping[str, float]]) -> csr_array:
    buckets, values = [], []
    for row in rows:
        hashes = (crc32(name.encode(errors="replace")) % BUCKETS for name in row)
        buckets.append(np.fromiter(hashes, np.int32, len(row)))
        values.append(np.fromiter(row.values(), np.float32, len(row)))
    ends = np.cumsum([0, *map(len, buckets)])
    matrix = csr_array(
        (np.concatenate(values), np.concatenate(buckets), ends), (len(values), BUCKETS)
    )
    matrix.sum_duplicates()  # it also sorts them, so the order of a set changes no sum
    return matrix
