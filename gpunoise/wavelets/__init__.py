"""PyWavelets' discrete transforms, with its names, arguments and results, on NumPy or CuPy."""

from pywt import Modes, Wavelet, dwt_coeff_len, dwt_max_level, wavelist

from gpunoise.wavelets.multilevel import wavedec, wavedec2, wavedecn, waverec, waverec2, waverecn
from gpunoise.wavelets.single_level import dwt, dwt2, dwtn, idwt, idwt2, idwtn

__all__ = [
    "Modes",
    "Wavelet",
    "dwt",
    "dwt2",
    "dwt_coeff_len",
    "dwt_max_level",
    "dwtn",
    "idwt",
    "idwt2",
    "idwtn",
    "wavedec",
    "wavedec2",
    "wavedecn",
    "wavelist",
    "waverec",
    "waverec2",
    "waverecn",
]
