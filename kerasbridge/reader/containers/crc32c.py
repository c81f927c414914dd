"""CRC-32C, TensorFlow's checksum, which neither the standard library nor NumPy has.

A CRC is linear. So the data is cut into thousands of lanes that NumPy advances together, a word
at a time, and the lanes are then folded in halves.
"""

from functools import cache
from typing import Any

import numpy as np

_POLYNOMIAL = 0x82F63B78
_MAX_LANES = 2**13
_ALL_ONES = 0xFFFFFFFF


def masked_crc32c(data: np.ndarray) -> int:
    """The form that LevelDB and TensorFlow store."""
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ALL_ONES


def crc32c(data: np.ndarray) -> int:
    whole = len(data) // 4 * 4
    crc = _over_words(data[:whole].view("<u4")) if whole else _ALL_ONES
    for byte in data[whole:].tolist():
        crc = _over_zero_bits(crc ^ byte, 8)
    return crc ^ _ALL_ONES


def _over_words(words: np.ndarray) -> int:
    width = min(_MAX_LANES, 1 << (len(words) - 1).bit_length())
    first = len(words) % width or width  # the short row goes first: leading zeros change nothing
    lanes = np.zeros(width, "<u4")
    lanes[-first:] = words[:first]
    lanes[-first] ^= _ALL_ONES
    for row in words[first:].reshape(-1, width):
        lanes = _advance(lanes, width) ^ row
    while width := width // 2:
        lanes = _advance(lanes[:width], width) ^ lanes[width:]
    return int(_advance(lanes, 1)[0])


def _advance(states: np.ndarray, words: int) -> np.ndarray:
    """The states after that many zero words."""
    first, second, third, fourth = _tables(words)
    low, mid_low, mid_high, high = states.view(np.uint8).reshape(-1, 4).T
    return first.take(low) ^ second.take(mid_low) ^ third.take(mid_high) ^ fourth.take(high)


@cache
def _tables(words: int) -> np.ndarray:
    """What `words` zero words, a power of two, make of each value of each byte of a state."""
    if words == 1:
        states = np.arange(256, dtype="<u4") << np.arange(0, 32, 8, dtype="<u4")[:, None]
        return _over_zero_bits(states, 32)
    return _advance(_tables(words // 2).ravel(), words // 2).reshape(4, 256)


def _over_zero_bits(state: Any, bits: int) -> Any:
    for _ in range(bits):
        state = (state >> 1) ^ (state & 1) * _POLYNOMIAL
    return state
