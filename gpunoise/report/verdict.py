"""In words: how much noise there was, how much is left, and whether only noise was removed."""

from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.noise import grain
from gpunoise.noise.model import NoiseModel
from gpunoise.report.bands import Bands
from gpunoise.report.recording import Recording
from gpunoise.report.totals import ratio

_MOST_SIZE, _MOST_LIKENESS, _MOST_BIAS = 1.2, 0.15, 0.15
"""What a band's residual may have, beyond chance: its root mean square in σ, its correlation
between neighbours over that of the noise, and its mean in σ."""
_CHANCE = 4
"""In standard errors. Noise exceeds it in one band of several thousand."""
_LEAST_VALUES = 100
_MOST_FAILING = 0.1
"""The share of the bands that may fail, in a scene that passes."""


class ResidualTest(NamedTuple):
    """For each band of the detail: whether it could be judged, and by its words each failure."""

    judged: HostArray
    failures: dict[str, HostArray]

    @classmethod
    def of(cls, scores: HostArray, noise: NoiseModel) -> "ResidualTest":
        """From what was removed in units of σ, with NaN for the values that do not count."""
        counts = np.count_nonzero(~np.isnan(scores), axis=(0, 1))
        judged, likeness = counts >= _LEAST_VALUES, _likeness_of(noise)
        chance = _CHANCE * (1 + 2 * likeness) / np.sqrt(np.maximum(counts, 1))
        energy = _mean(scores**2)
        pairs = _mean(scores[1:] * scores[:-1]), _mean(scores[:, 1:] * scores[:, :-1])
        alike = ratio(np.fmax(*pairs), energy)
        # Where next to nothing was removed, its pattern does no harm.
        patterned = (alike - likeness) * np.minimum(energy, 1) > _MOST_LIKENESS + chance
        failures = {
            "is larger than the noise": np.sqrt(energy) > _MOST_SIZE + chance,
            "has a pattern that the noise lacks": patterned,
            "does not average to zero": abs(_mean(scores)) > _MOST_BIAS + chance,
        }
        return cls(judged, {words: failed & judged for words, failed in failures.items()})

    @property
    def failed(self) -> HostArray:
        return np.logical_or.reduce([*self.failures.values()])

    @property
    def passes(self) -> bool:
        return bool(self.failed.sum() <= _MOST_FAILING * self.judged.sum())


def _mean(values: HostArray) -> HostArray:
    return ratio(np.nansum(values, axis=(0, 1)), np.count_nonzero(~np.isnan(values), axis=(0, 1)))


def _likeness_of(noise: NoiseModel) -> float:
    """The highest correlation of the noise between neighbouring pixels."""
    tables = grain.correlation_table(noise.grain)
    return float(max(noise.pixel_correlation[:, 0].max(), *ratio(tables[:, 0, 1], tables[:, 0, 0])))


class Verdict(NamedTuple):
    sentences: list[str]
    gain: float | None
    """The median over the bands, in dB, that the error bars imply."""
    test: ResidualTest

    @classmethod
    def of(cls, recording: Recording, bands: Bands) -> "Verdict":
        detail, gain = recording.samples.detail, None
        scores = recording.scores(detail.removed.astype(np.float64), detail.after)
        scores[detail.repaired | ~np.any(abs(detail.removed) > 0, axis=2, keepdims=True)] = np.nan
        test = ResidualTest.of(scores, recording.noise)
        if bands.idle.all():
            return cls(
                ["No noise could be measured: the scene is too small, or constant."], gain, test
            )
        if recording.error_variance is not None:
            shares = ratio(recording.error_variance.by_band, recording.noise.sigma**2)
            if (shares > 0).any():
                gain = float(-10 * np.log10(np.median(shares[shares > 0])))
        repaired = recording.repairs is not None
        return cls([_of_noise(bands), _of_gain(gain), _of_test(test, repaired)], gain, test)


def _of_noise(bands: Bands) -> str:
    sigma, snr = (np.median(values[~bands.idle]) for values in (bands.sigma, bands.snr))
    where = " in the median band" * (len(bands.idle) > 1)
    share = f", which is {100 / abs(snr):.2g}% of the mean signal" if abs(snr) > 1.01 else ""
    return f"The noise had a σ of {sigma:.3g} ({bands.unit}){where}{share}."


def _of_gain(gain: float | None) -> str:
    if gain is None:
        return "This method gives no error bars, so the gain is not known."
    if gain < 0.5:
        return "By the result's error bars, about as much error is left as there was noise."
    return (
        f"By the result's error bars, {10 ** (2 - gain / 20):.0f}% of that is left: a gain of "
        f"{gain:.1f} dB. This is the method's own estimate, made without a clean reference."
    )


def _of_test(test: ResidualTest, repaired: bool) -> str:
    judged, failed = int(test.judged.sum()), int(test.failed.sum())
    subject = "What was removed" + ", repairs aside," * repaired
    if not judged:
        return "Too few values were changed to tell whether what was removed is noise."
    if not failed:
        return (
            f"{subject} passes for noise{f' in all {judged} bands' * (judged > 1)}: it is no "
            "larger than the noise, has no pattern of its own, and averages to zero."
        )
    reasons = " and ".join(
        words + f" in {bands.sum()}" * (judged > 1)
        for words, bands in test.failures.items()
        if bands.any()
    )
    if test.passes:
        return f"{subject} passes for noise in {judged - failed} of {judged} bands. It {reasons}."
    return (
        f"{subject} does not pass for noise{f' in {failed} of {judged} bands' * (judged > 1)}. It "
        f"{reasons}. It holds faults or a part of the scene, so look at the pictures below."
    )
