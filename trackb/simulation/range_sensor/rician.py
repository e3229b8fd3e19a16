"""How surely a track's return amplitudes tell two classes apart, without Monte Carlo (after Ehrman and Lanterman).

Amplitudes are in units of the noise in one quadrature, so a return of amplitude s has the signal to noise s² / 2 and
the Rician density x exp(-(x² + s²) / 2) I₀(xs). Throughout, p is the first class's density and q the second's.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import i0e, log_softmax, logsumexp, ndtr, ndtri

LEAST_SNR_DB = 2.0  # of both returns, for the closed forms to be within 1% of the integrals
BEAM = 50.0  # m². A target that shows this area returns the sensor's whole CNR
TILTS = np.linspace(0, 1, 41)  # any tilt gives a bound, and the best of these is within 0.1% of the best of all
_POINTS, _TAIL = 200, 7.0  # of a numerical integral, and the deviations by which it passes the greater amplitude


def amplitude(dims: tuple[float, ...], heading: np.ndarray, cnr: float) -> np.ndarray:
    """Of a box's return, whose power goes as the area that it shows. A heading of 0 is side-on."""
    length, height, width = dims
    return np.sqrt(2 * cnr / BEAM * height * (length * np.abs(np.cos(heading)) + width * np.abs(np.sin(heading))))


def tilted(first: np.ndarray, second: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """-log ∫ p¹⁻ᵗ qᵗ dx, in closed form.

    With I₀(z) ≈ (1 + 1/8z) eᶻ / √(2πz), the integrand is a Gaussian about `peak` times a slowly varying factor, which
    Laplace's method expands there. The first term is that of two Gaussians, and the others come from the factor.
    """
    peak, gaussian = first + tilt * (second - first), tilt * (1 - tilt) * (second - first) ** 2 / 2
    skew = (np.log(peak / first) - tilt * np.log(second / first)) / 2
    return gaussian - skew - gaussian / (4 * peak**2 * first * second)


def kullback_leibler(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """D(p‖q) in nats, in closed form: the slope of `tilted` at 0."""
    gaussian, growth = (second - first) ** 2 / 2, second / first - 1
    return gaussian - (growth - np.log1p(growth)) / 2 - gaussian / (4 * first**3 * second)


def chernoff(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Chernoff information in nats: the greatest value of `tilted`."""
    return tilted(first[..., None], second[..., None], TILTS).max(-1)


def _integrated(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`tilted` [n, tilts] and `kullback_leibler` [n] by the midpoint rule, where the closed forms do not hold."""
    x = (np.maximum(first, second)[:, None] + _TAIL) * (np.arange(_POINTS) + 0.5) / _POINTS
    p, q = (log_softmax(np.log(x * i0e(x * s)) - (x - s) ** 2 / 2, -1) for s in (first[:, None], second[:, None]))
    return np.stack([-logsumexp(p + tilt * (q - p), -1) for tilt in TILTS], -1), (np.exp(p) * (p - q)).sum(-1)


class Exponents(NamedTuple):
    """[T] each: how the best decision between two classes errs after 1 to T independent returns."""

    chernoff: np.ndarray  # the track's Chernoff information, in nats
    divergence: np.ndarray  # its Kullback-Leibler divergence

    def error_bound(self) -> np.ndarray:
        """Chernoff's upper bound on the Bayes error of two equally likely classes."""
        return np.exp(-self.chernoff) / 2

    def error(self) -> np.ndarray:
        """The Bayes error, were the log likelihood ratio Gaussian, as a sum of many nearly is."""
        return ndtr(-np.sqrt(2 * self.chernoff))

    def miss_limit(self) -> np.ndarray:
        """Stein's lemma: the miss rate comes to fall as fast as this, at any fixed rate of false alarms."""
        return np.exp(-self.divergence)

    def miss(self, false_alarms: float) -> np.ndarray:
        """How often the second class is taken for the first, if the first is taken for the second at this rate.

        It is `miss_limit` with the factor that a Gaussian log likelihood ratio gives it on a track of finite length.
        """
        return ndtr(-ndtri(false_alarms) - np.sqrt(2 * self.divergence))


def predict(first: np.ndarray, second: np.ndarray) -> Exponents:
    """From the two classes' amplitudes [T] along a track. Frames share one tilt, since they make one decision."""
    views, view_of_frame = np.unique(np.stack([first, second]), axis=1, return_inverse=True)
    exponents, divergences = tilted(views[0, :, None], views[1, :, None], TILTS), kullback_leibler(*views)
    weak = (views**2 / 2 < 10 ** (LEAST_SNR_DB / 10)).any(0)
    exponents[weak], divergences[weak] = _integrated(*views[:, weak])
    return Exponents(exponents[view_of_frame].cumsum(0).max(-1).clip(0), divergences[view_of_frame].cumsum().clip(0))
