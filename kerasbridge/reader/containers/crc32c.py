"""CRC-32C, TensorFlow's checksum."""

import numpy as np


def masked_crc32c(data: np.ndarray) -> int:
    """The form that LevelDB and TensorFlow store."""
    import google_crc32c  # it warns where it has no C extension, and only checkpoints need it

    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
