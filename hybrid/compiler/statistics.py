"""What calibration remembers of a tensor. Its size does not depend on the number of samples."""

import math

import numpy as np

OUTLIER_SHARE = 0.05
"""At most this share of the samples can be outliers, or one sample among `_FEWEST_FOR_OUTLIERS` or more."""
OUTLIER_FACTOR = 2.0
"""An outlier reaches this many times as far as the other samples do."""
_FEWEST_FOR_OUTLIERS = 8
_BINS_PER_OCTAVE = 8


class Peaks:
    """How far from zero each sample reached in one direction, as a histogram with logarithmic bins."""

    def __init__(self) -> None:
        self._bins: dict[int, tuple[int, float]] = {}

    def add(self, peak: float) -> None:
        if peak > 0:
            index = math.floor(math.log2(peak) * _BINS_PER_OCTAVE)
            count, largest = self._bins.get(index, (0, 0.0))
            self._bins[index] = count + 1, max(largest, peak)

    @property
    def count(self) -> int:
        """The samples that left zero at all. The others say nothing of the scale."""
        return sum(count for count, _ in self._bins.values())

    def ranked(self, rank: int) -> float:
        """About the peak that `rank` samples exceed. Rank 0 is exactly the largest."""
        for _, (count, largest) in sorted(self._bins.items(), reverse=True):
            if (rank := rank - count) < 0:
                return largest
        return 0.0

    def without_outliers(self) -> float:
        count = self.count
        fence = OUTLIER_FACTOR * self.ranked(max(int(count * OUTLIER_SHARE), count >= _FEWEST_FOR_OUTLIERS))
        return max((largest for _, largest in self._bins.values() if largest <= fence), default=0.0)


class Summary:
    """The values that one tensor took. Its channels are its last axis."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        channels = shape[-1] if shape else 1
        self.lows = np.full(channels, np.inf, np.float32)
        self.highs = np.full(channels, -np.inf, np.float32)
        self.sums = np.zeros(channels)
        self.energy = 0.0
        self.nonzeros = 0
        self.rows = 0
        """How many values each channel has seen."""
        self.below, self.above = Peaks(), Peaks()
        self.is_finite = True

    @classmethod
    def of(cls, values: np.ndarray) -> "Summary":
        summary = cls(values.shape)
        summary.add(values)
        return summary

    def add(self, values: np.ndarray) -> None:
        """Takes in one sample."""
        if not values.size:
            return
        channels = len(self.sums)
        rows = values.size // channels
        # NumPy reduces long rows much faster than short ones, so several are first laid side by side.
        wide = values.astype(np.float32, copy=False).reshape(-1, channels * math.gcd(rows, 32))
        lows, highs = wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)
        low, high = float(lows.min()), float(highs.max())
        if not math.isfinite(low + high):
            self.is_finite = False
            return self.add(np.nan_to_num(values, posinf=0, neginf=0).astype(np.float32).clip(-1e38, 1e38))
        np.minimum(self.lows, lows, out=self.lows)
        np.maximum(self.highs, highs, out=self.highs)
        with np.errstate(all="ignore"):
            self.sums += wide.sum(0).reshape(-1, channels).sum(0)
            self.energy += energy(wide)
        self.nonzeros += int(np.count_nonzero(wide != 0))
        self.rows += rows
        self.below.add(-low)
        self.above.add(high)

    @property
    def peak(self) -> float:
        """The largest finite magnitude."""
        return max(self.below.ranked(0), self.above.ranked(0))

    @property
    def mean_square(self) -> float:
        return self.energy / max(self.rows * len(self.sums), 1)

    @property
    def density(self) -> float:
        """The share of values that are not zero."""
        return self.nonzeros / max(self.rows * len(self.sums), 1)

    @property
    def typical_peak(self) -> float:
        """The largest magnitude in the median sample."""
        return max(peaks.ranked(peaks.count // 2) for peaks in (self.below, self.above))

    def robust_range(self) -> tuple[float, float]:
        """The least and the greatest value but for samples that are outliers. It includes zero."""
        return -self.below.without_outliers(), self.above.without_outliers()


def energy(values: np.ndarray) -> float:
    """The sum of the squares."""
    total = float(np.vdot(values, values))
    return total if math.isfinite(total) else float(np.square(values, dtype=np.float64).sum())
