import math
import re

import numpy as np
import pytest
from scipy.special import i0e, logsumexp
from scipy.stats import ncx2

from tests.builders import refusal, run
from trackb.simulation.range_sensor import rician
from trackb.simulation.scenes import TRAFFIC


def of_db(snr):
    return np.sqrt(2 * 10 ** (np.array(snr) / 10))


def integrals(first, second):
    """The divergence and the Chernoff information, from SciPy's density of the squared amplitude."""
    x, step = np.linspace(max(min(first, second) - 8, 1e-3), max(first, second) + 8, 2000, retstep=True)
    p, q = (ncx2.logpdf(x**2, 2, s**2) + np.log(2 * x * step) for s in (first, second))
    p, q = p - logsumexp(p), q - logsumexp(q)
    return np.exp(p) @ (p - q), -logsumexp(p + np.linspace(0.3, 0.7, 41)[:, None] * (q - p), -1).min()


@pytest.mark.parametrize("snr", [rician.LEAST_SNR_DB, 3, 5, 10, 20, 40])
def test_closed_forms_agree_with_numerical_integration(snr):
    for gap in (0.05, 1, 3, 10, 20) if snr < 10 else (0.05, 1):
        for pair in (of_db([snr, snr + gap]), of_db([snr + gap, snr])):
            closed = rician.kullback_leibler(*pair), rician.chernoff(*pair)
            assert closed == pytest.approx(integrals(*pair), rel=0.01 if snr < 10 else 0.001)


@pytest.mark.parametrize("snrs", [(-20, -17), (-5, 0), (12, -10), (1.9, 4)])
def test_weaker_returns_are_integrated(snrs):
    prediction = rician.predict(*of_db(snrs)[:, None].repeat(3, 1))
    assert (prediction.divergence[2] / 3, prediction.chernoff[2] / 3) == pytest.approx(
        integrals(*of_db(snrs)), rel=0.01
    )


@pytest.mark.parametrize(("cnr_db", "frames"), [(20, 16), (14, 60), (9, 120)])
def test_the_predicted_error_bounds_and_follows_a_monte_carlo_one(cnr_db, frames):
    headings, rng = np.radians(45 + np.arange(frames)), np.random.default_rng(0)
    car, van = (rician.amplitude(TRAFFIC[name], headings, 10 ** (cnr_db / 10)) for name in ("car", "van"))

    def evidence_for_van(amplitudes):
        x = np.hypot(*rng.standard_normal((2, 400_000 // frames, frames)) + np.outer([1, 0], amplitudes)[:, None])
        return (np.log(i0e(x * van) / i0e(x * car)) + ((x - car) ** 2 - (x - van) ** 2) / 2).cumsum(1)

    cars, vans, prediction = evidence_for_van(car), evidence_for_van(van), rician.predict(car, van)
    error, miss = ((cars > 0).mean(0) + (vans <= 0).mean(0)) / 2, (vans <= np.quantile(cars, 0.95, axis=0)).mean(0)
    assert (error < prediction.error_bound()).all() and error[-1] < error[0] / 4
    for counted, predicted in ((error, prediction.error()), (miss, prediction.miss(0.05))):
        enough = counted * len(cars) > 100
        np.testing.assert_allclose(predicted[enough], counted[enough], rtol=0.2)


def test_the_miss_rate_comes_to_fall_at_steins_rate():
    prediction = rician.predict(np.full(10_000, 5.0), np.full(10_000, 5.3))
    rates = np.log(prediction.miss(0.05)) / np.log(prediction.miss_limit())
    assert (np.diff(rates[100:]) > 0).all() and 0.88 < rates[-1] < 1


def test_tell_apart_prints_the_frames_needed_and_plots(tmp_path, capsys):
    run("bound", "--tell-apart", "Car", "van", "--heading=0", "--turn=0", "--error=0.1%", "--out", tmp_path / "b.svg")
    cnr = 100 * math.exp(-0.06)
    _, information = integrals(math.sqrt(2 * cnr * 4.2 * 1.55 / 50), math.sqrt(2 * cnr * 5.2 * 2.2 / 50))
    enough = int(re.search(r"Chernoff's bound: (\d+) frames", capsys.readouterr().out)[1])
    assert enough == math.ceil(math.log(0.5 / 0.001) / information)
    assert "frames in the track" in (tmp_path / "b.svg").read_text()


def test_tell_apart_refuses_what_it_cannot_answer(tmp_path, capsys):
    out = f"--out={tmp_path / 'b.png'}"
    assert "no class 'bus'" in refusal("bound", "--tell-apart", "car", "bus", out)
    assert "van twice" in refusal("bound", "--tell-apart", "van", "VAN", out)
    for options in ("--error 0.1", "--tell-apart car van --dims 1,1,1", "--tell-apart car van --error 5"):
        with pytest.raises(SystemExit):
            run("bound", *options.split(), out)
        assert options.split()[-2] in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())
