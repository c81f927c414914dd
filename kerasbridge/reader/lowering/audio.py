"""Spectrograms, as convolutions with the Fourier basis."""

from typing import Any

import numpy as np

from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from kerasbridge.reader.lowering.registry import lowers
from kerasbridge.reader.lowering.windows import channels_first, convolve
from reference_engine.ops.windows import Window
from reference_engine.tracing.tables import counting, require_table

_MAX_FFT_LENGTH = 1 << 13  # the basis grows with its square


@lowers("STFTSpectrogram")
def stft_spectrogram(layer: CalledLayer) -> Any:
    layer.ignore("fft_length window periodic scaling")  # all in the stored kernels
    first, mode, length = channels_first(layer), layer.get("mode"), layer.get("frame_length")
    x: Any = layer.x if first else layer.x.swapaxes(1, 2)
    padding: Any = {"valid": ((0, 0),), "same": "same"}[layer.get("padding")]
    window = Window((length,), (layer.get("frame_step", length // 2),), (1,), padding)
    signals = x.reshape(-1, x.shape[2], 1)
    parts = {
        part: convolve(layer, signals, window, layer.weight(part, length, 1, None), role=part)
        for part in layer.spec.weights
    }
    y = _spectrum(mode, parts)
    y = y.reshape(*x.shape[:2], *y.shape[1:])  # (batch, channels, frames, frequencies)
    if layer.get("expand_dims", False):
        return y if first else np.moveaxis(y, 1, -1)
    y = y.swapaxes(1, 2)
    y = y.reshape(*y.shape[:2], -1)
    return y.swapaxes(1, 2) if first else y


def _spectrum(mode: str, parts: dict[str, Any]) -> Any:
    if mode in parts:
        return parts[mode]
    real, imag = parts["real"], parts["imag"]
    power = real * real + imag * imag
    match mode:
        case "angle":
            return np.arctan2(imag, real)
        case "stft":
            return np.concatenate([real, imag], -1)
        case "psd":  # all but the two end frequencies have a mirror image
            return power * np.pad(np.full(power.shape[-1] - 2, 2.0), 1, constant_values=1)
        case "magnitude" | "log":
            magnitude = np.sqrt(np.maximum(power, 1e-7))
            return np.log(magnitude) if mode == "log" else magnitude
    raise Blocker(f"its mode {mode!r} is unknown")


@lowers("MelSpectrogram")
def mel_spectrogram(layer: CalledLayer) -> Any:
    layer.ignore("top_db min_power ref_power")
    length = layer.get("fft_length")
    if length > _MAX_FFT_LENGTH:
        raise Blocker(f"its fft_length is above {_MAX_FFT_LENGTH}")
    angles = -2 * np.pi * np.outer(counting(length), counting(length // 2 + 1)) / length
    basis = _taper(layer, length)[:, None] * np.hstack([np.cos(angles), np.sin(angles)])
    x: Any = layer.x
    x = np.pad(x, [(0, 0), (length // 2, length // 2)], "reflect")[..., None]
    window = Window((length,), (layer.get("sequence_stride"),), (1,), ((0, 0),))
    squares: Any = np.square(convolve(layer, x, window, basis[:, None], role="fourier"))
    power = np.sqrt(np.add(*np.split(squares, 2, -1))) ** layer.get("mag_exp")
    y = power @ _mel_filters(layer, length // 2 + 1)
    if layer.get("power_to_db"):
        layer.note("top_db is measured from the loudest value of each batch")
        floor = layer.get("min_power")
        y = 10 * (
            np.log10(np.maximum(y, floor)) - np.log10(max(abs(layer.get("ref_power")), floor))
        )
        y = np.maximum(y, y.max() - layer.get("top_db"))
    return y.swapaxes(1, 2)


def _taper(layer: CalledLayer, length: int) -> np.ndarray:
    name, size = layer.get("window", None), layer.get("sequence_length", length)
    if name is None:
        return np.ones(length)
    level = {"hann": 0.5, "hamming": 0.54}[name]
    period = size - size % 2  # TensorFlow's periodic windows are symmetric at odd sizes
    taper = level - (1 - level) * np.cos(2 * np.pi * counting(size) / period)
    return np.pad(taper, ((length - size) // 2, (length - size + 1) // 2))


def _mel_filters(layer: CalledLayer, frequencies: int) -> np.ndarray:
    """(frequencies, bins): triangles that are evenly spaced on the mel scale."""
    highest = layer.get("sampling_rate") / 2
    low, high = np.log1p(np.array([layer.get("min_freq"), layer.get("max_freq", highest)]) / 700)
    bins = layer.get("num_mel_bins")
    require_table(frequencies, bins)
    places = (
        (np.log1p(np.linspace(0, highest, frequencies) / 700) - low) / (high - low) * (bins + 1)
    )
    filters = np.maximum(1 - np.abs(places[:, None] - 1 - counting(bins)), 0)
    filters[0] = 0
    return filters
