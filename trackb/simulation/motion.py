"""Motion that a smoother could mistake for noise: rough, rhythmic or sudden.

Each function takes times [T] in frames, and gives [count, T, 3] values of about unit size.
"""

import math

import torch
from torch import Tensor

from trackb.geometry.rotations import normalize
from trackb.simulation.signals import Random

SHORTEST_PERIOD = 3.5  # frames, for a rhythm; anything faster could not be told from noise


def _tones(random: Random, time: Tensor, frequency: Tensor, amplitude: Tensor, count: int) -> Tensor:
    """Sines of the given frequencies and relative amplitudes, with a random phase and size along each axis."""
    phase, amplitude = 2 * math.pi * time[:, None] * frequency, normalize(amplitude)
    waves = torch.cat([amplitude * phase.sin(), amplitude * phase.cos()], -1)
    return waves @ random.normal(count, waves.shape[-1], 3)


def swaying(random: Random, time: Tensor, period: float, count: int) -> Tensor:
    """A hand's or a vehicle's motion: slower than `period` in the main, with amplitudes that fall as a power above.

    Its spectrum is continuous or a few tones, and it may halt and start again, or have spells of haste.
    """
    if random.chance(0.25):
        going = (random.scale(2, 40) * random.wander(time, period * random.scale(0.3, 2), 1, 1).flatten()).sigmoid()
        time = (going * time.diff(prepend=time[:1])).cumsum(0) * 2
    elif random.chance(0.4):
        vigour = (random.between(0.2, 0.7) * random.wander(time, random.scale(40, 400), 1, 1).flatten()).exp()
        time = (vigour * time.diff(prepend=time[:1])).cumsum(0)
    if random.chance(0.7):
        tones, fastest, falloff = 48, 0.5, random.between(1.3, 4)
    else:
        tones, fastest, falloff = int(random.between(1, 7)), 1 / SHORTEST_PERIOD, random.between(1, 3)
    slowest = min(0.25 / period, fastest / 2)
    octaves = (torch.arange(tones) + random.uniform(0, 1, tones)) / tones
    frequency = slowest * (fastest / slowest) ** octaves
    amplitude = frequency.sqrt() / (1 + (frequency * period) ** (falloff + 0.5))
    return _tones(random, time, frequency, amplitude, count) * (0.4 * random.normal(count, 1, 3)).exp()


def rhythmic(random: Random, time: Tensor, count: int) -> Tensor:
    """Shaking to and fro along a line, or bouncing on a floor."""
    phase = 2 * math.pi * time / random.scale(SHORTEST_PERIOD, 30) + random.between(0, 7)
    wave = phase.sin() if random.chance(0.55) else 2 * (phase / random.pick([4, 6])).sin().abs() - 1
    return wave[:, None] * _direction(random, count)


def sudden(random: Random, time: Tensor, count: int) -> Tensor:
    """Rest, but for a few taps, shoves, slides and knocks that ring."""
    path = time.new_zeros(count, len(time), 3)
    for _ in range(1 + int(len(time) / random.scale(40, 400))):
        since = (time - random.between(0, float(time[-1]))) / random.scale(1.5, 20)
        match random.pick(["tap", "shove", "slide", "knock"]):
            case "tap":
                shape = (-since.square()).exp()
            case "shove":
                shape = (1 + (1.5 * since).tanh()) / 2
            case "slide":
                shape = since.clamp(0, 1)
            case _:
                shape = (2 * since.relu()).sin() * (-since.relu() / random.scale(1, 8)).exp()
        path += random.scale(0.3, 1) * shape[:, None] * _direction(random, count)
    return path


def tremor(random: Random, time: Tensor, count: int) -> Tensor:
    """A hand's unsteadiness, which is rough from frame to frame, and comes and goes."""
    rough = random.drift(random.scale(1.5, 10), count, len(time) + 1, 3)
    vigour = (random.between(0, 0.6) * random.wander(time, random.scale(40, 400), count, 1)).exp()
    return rough[:, 1:].lerp(rough[:, :-1], random.between(0, 0.5)) * vigour * (0.3 * random.normal(count, 1, 3)).exp()


def swerve(random: Random, time: Tensor, count: int) -> Tensor:
    """One turn of up to half a circle, in radians, at up to 70° a frame."""
    angle, pace = random.between(0.7, math.pi), random.between(0.25, 1.2)
    turned = (pace * (time - random.between(0, float(time[-1])))).clamp(0, angle)
    return turned[:, None] * _direction(random, count)


def _direction(random: Random, count: int) -> Tensor:
    return normalize(random.normal(count, 1, 3))
