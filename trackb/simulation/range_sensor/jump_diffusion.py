"""Finds an unknown number of boxes by a reversible-jump chain (after Lanterman, Miller and Srivastava).

Every jump holds all boxes but one still. Given that rest, one `Proposal` serves a jump and its reverse.
"""

import math

import numpy as np

from trackb.simulation.range_sensor.candidates import Candidates, find_candidates
from trackb.simulation.range_sensor.likelihood import View, assess, diffuse, gains, rest_of, view_of
from trackb.simulation.range_sensor.site import Images, Layout, Site
from trackb.simulation.signals import Random

JUMPS = 100
STEPS_BETWEEN = 20  # of one box's diffusion, after each jump
FINAL_STEPS = 400  # of each box's, which are averaged
SMALL_BOX_STEPS = 10_000  # more, over its length squared in metres: a small box has more modes, and cheaper steps
FROM_PRIOR = 0.2  # the share of proposals that ignore the image. With it any box can be born, hence any can die
SOFTENING = 4.0  # nats. Candidates are chosen by their gain over this, since each may be short of its peak
# Of a proposal around its candidate, in deviations. The narrow one keeps the outline; the wide one covers diffusion.
SPREADS = np.array([0.2, 1.0, 3.0])
POSE_CELL = 1e-3  # m² rad. Layouts of different counts are compared by the probability of such a cell about each pose


class Proposal:
    """A box to join some others: near a candidate, the likelier for its gain among them, or else from the prior."""

    def __init__(self, site: Site, view: View, candidates: Candidates, others: Layout) -> None:
        self.site, self.candidates, self.rest = site, candidates, rest_of(view, others)
        merit = gains(view, self.rest, candidates.classes, candidates.poses) / SOFTENING
        self.shares = np.zeros(len(merit))
        if np.isfinite(merit).any():
            self.shares = np.exp(merit - merit.max())
            self.shares *= (1 - FROM_PRIOR) / self.shares.sum()

    def draw(self, random: Random) -> tuple[int, np.ndarray] | None:
        """A class and a pose; None for a draw that turned so far that `density` would take it for another."""
        chosen = self.shares.cumsum().searchsorted(random.rng.random())
        if chosen == len(self.shares):
            return self.site.draw_box(random)
        kind, pose, root = (column[chosen] for column in self.candidates)
        offset = np.linalg.solve(root.T, random.pick(list(SPREADS)) * random.rng.standard_normal(3))
        return (kind, pose + offset) if abs(offset[2]) < math.pi / 2 else None

    def density(self, kind: int, pose: np.ndarray) -> float:
        """Of `draw`."""
        classes, poses, roots = self.candidates
        offset = pose - poses
        offset[:, 2] = (offset[:, 2] + math.pi / 2) % math.pi - math.pi / 2
        squares = np.square(offset[:, None] @ roots).sum(-1)
        around = (np.exp(-squares / (2 * SPREADS**2)) / (math.sqrt(2 * math.pi) * SPREADS) ** 3).mean(-1)
        near_candidates = self.shares @ ((classes == kind) * around * roots.diagonal(axis1=1, axis2=2).prod(-1))
        return near_candidates + (1 - self.shares.sum()) * self.site.box_density


class Chain:
    """A layout that jumps and diffuses so as to sample the prior times the likelihood to the power `weight`.

    It starts from the boxes that the search set aside. Its proposals follow the images at any weight.
    """

    def __init__(self, random: Random, site: Site, images: Images, weight: float = 1.0) -> None:
        self.random, self.site, self.view, self.weight = random, site, view_of(site, images), weight
        self.candidates, self.layout = find_candidates(random, self.view)
        self.fit = 0.0  # the layout's log likelihood, over that of the first

    def _birth(self, proposal: Proposal, kind: int, pose: np.ndarray) -> tuple[float, float]:
        """A box's gain in log likelihood, and the log of the Metropolis-Hastings ratio for its birth."""
        gain = assess(self.view, proposal.rest, kind, pose)[0]
        if gain == -math.inf:
            return gain, gain
        prior = self.site.mean_count / (len(proposal.rest.classes) + 1) * self.site.box_density
        return gain, self.weight * gain + math.log(prior / proposal.density(kind, pose))

    def jump(self) -> None:
        """Propose a birth, a death or a change. A change is a death and a birth at once, of any class."""
        move, layout, gain, log_ratio = self.random.pick(("birth", "death", "change")), self.layout, 0.0, 0.0
        if move == "birth":
            proposal = Proposal(self.site, self.view, self.candidates, layout)
        elif len(layout.classes):
            kind, pose, layout = layout.take(int(self.random.rng.integers(len(layout.classes))))
            proposal = Proposal(self.site, self.view, self.candidates, layout)
            gain, log_ratio = (-x for x in self._birth(proposal, kind, pose))
        else:
            return
        if move != "death":
            if (box := proposal.draw(self.random)) is None:
                return
            its_gain, its_log_ratio = self._birth(proposal, *box)
            layout, gain, log_ratio = layout.plus(*box), gain + its_gain, log_ratio + its_log_ratio
        if -self.random.rng.exponential() < log_ratio:
            self.layout, self.fit = layout, self.fit + gain

    def diffuse(self) -> None:
        """Let one box's pose diffuse for a while."""
        if len(self.layout.classes):
            kind, pose, others = self.layout.take(int(self.random.rng.integers(len(self.layout.classes))))
            rest = rest_of(self.view, others)
            path, path_gains = diffuse(self.random, self.view, rest, kind, pose, STEPS_BETWEEN, self.weight)
            self.layout = others.plus(kind, path[-1])
            self.fit += path_gains[-1] - assess(self.view, rest, kind, pose)[0]


def settle(random: Random, view: View, layout: Layout) -> Layout:
    """Each pose at its posterior mean given the others, within the quarter turn that is the more probable."""
    means = layout.poses.copy()
    for box in range(len(means)):
        kind, pose, others = layout.take(box)
        steps = FINAL_STEPS + int(SMALL_BOX_STEPS / view.dims[kind, 0] ** 2)
        path = diffuse(random, view, rest_of(view, others), kind, pose, steps)[0]
        axis = np.angle(np.exp(4j * path[:, 2]).sum()) / 4  # of the sides or of the ends
        quarters = np.round((path[:, 2] - axis) / (math.pi / 2))
        path[:, 2] -= quarters // 2 * math.pi
        means[box] = path[quarters % 2 == np.round((quarters % 2).mean())].mean(0)
    means[:, 2] %= math.pi
    return Layout(layout.classes, means)


def detect(random: Random, site: Site, images: Images) -> Layout:
    """The likeliest layout that the chain visits, with its poses settled. Yaws are from 0 to π."""
    chain, visited = Chain(random, site, images), []
    cost = -math.log(site.mean_count * site.box_density * POSE_CELL)  # of one more box, in log prior
    for _ in range(JUMPS):
        chain.jump()
        chain.diffuse()
        visited.append((chain.fit - cost * len(chain.layout.classes), chain.layout))
    return settle(random, chain.view, max(visited, key=lambda state: state[0])[1])
