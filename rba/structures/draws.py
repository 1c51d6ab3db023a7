"""Random numbers that depend on an item's id and a seed alone, so that its answer repeats anywhere.

The polynomial hash stays within signed 64-bit integers, so any database can compute it:

    u(id, label) = (scrambled(text_hash(id) + salt(seed) + salt(label)) + 0.5) / MODULUS
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from rba.core.arrays import Array, Floats, Ints
from rba.core.names import spell
from rba.structures.base import map_blocks

Hash: TypeAlias = Literal["polynomial", "splitmix"]
"""Rules of versions 1 and 2 draw by SplitMix64."""

MODULUS, BASE, ROUNDS = 2_147_483_647, 1_000_003, (1_234_567_891, 987_654_323, 192_837_465)

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def draws_of(ids: Array, seed: int, kind: Hash = "polynomial") -> Array:
    """A number for each id: `int64` from the polynomial, `uint64` from SplitMix64. `7`, `7.0` and `"7"` are
    one id.
    """
    if kind == "splitmix":
        numbers = np.fromiter((_number(spell(each)) for each in ids.tolist()), np.uint64, len(ids))
        return _mixed(numbers ^ _mixed(np.array([_number(str(seed))], dtype=np.uint64)))
    if ids.dtype.kind in "iu" and ids.min(initial=0) >= 0:
        hashes = _digit_hashes(ids)
    else:
        hashes = np.fromiter((text_hash(spell(each)) for each in ids.tolist()), np.int64, len(ids))
    return np.asarray((hashes + salt(str(seed))) % MODULUS)


def noise(draws: Array, labels: Sequence[str], *, two_sided: bool) -> Floats:
    """`[N, L]`. Added to log-scores, it makes the best output a draw from their softmax.

    It is Gumbel noise where labels exclude each other, and logistic (`two_sided`) where each is on or off.
    """
    result = np.empty((len(draws), len(labels)))
    splitmix = draws.dtype == np.uint64
    salts = np.array([(_number if splitmix else salt)(label) for label in labels], dtype=draws.dtype)

    def work(rows: slice) -> None:
        if splitmix:
            bits = _mixed(draws[rows, None] + _mixed(salts)) >> np.uint64(12)
            uniform = (bits.view(np.int64) + 0.5) * 2.0**-52
        else:
            uniform = (scrambled(draws[rows, None] + salts) + 0.5) / MODULUS
        result[rows] = np.log(uniform / (1 - uniform)) if two_sided else -np.log(-np.log(uniform))

    # Smaller blocks than usual, for the many arrays in between.
    map_blocks(work, len(draws), 8 * len(labels))
    return result


def text_hash(text: str) -> int:
    """The text's code points as the digits of a number in `BASE`."""
    value = 0
    for character in text:
        value = (value * BASE + ord(character)) % MODULUS
    return value


def scrambled(value: Any) -> Any:
    """Repeated squaring, which makes neighbouring numbers unrelated."""
    value = value % MODULUS
    for constant in ROUNDS:
        value = (value * value + constant) % MODULUS
    return value


def salt(text: str) -> int:
    """What a seed or a label adds to the hash of an id."""
    return int(scrambled(text_hash(text)))


def _digit_hashes(numbers: Ints) -> Ints:
    """`text_hash` of each whole number's digits, without writing them out."""
    hashes = np.zeros(len(numbers), dtype=np.int64)
    for place in range(len(str(numbers.max(initial=0)))):
        digit = ((numbers % 10).astype(np.int64) + ord("0")) * ((numbers > 0) | (place == 0))
        hashes, numbers = hashes + digit * pow(BASE, place, MODULUS), numbers // 10
    return hashes % MODULUS


def _number(text: str) -> int:
    if _WHOLE.fullmatch(text):
        return int(text) % 2**64
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _mixed(values: Array) -> Array:
    """The output function of SplitMix64 (Steele et al. 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
