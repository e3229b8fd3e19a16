"""How well and how fast jump-diffusion finds 0 to 4 boxes, with and without the thermal image."""

import argparse
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.optimize import linear_sum_assignment

from trackb.evaluation.palette import colour
from trackb.simulation.range_sensor import cramer_rao
from trackb.simulation.range_sensor.jump_diffusion import detect, settle
from trackb.simulation.range_sensor.likelihood import View, allowed, fit_of, view_of
from trackb.simulation.range_sensor.site import CLASSES, DIMS, EMPTY, Images, Layout, Site, draw_warmth
from trackb.simulation.signals import Random

GROSS = 5.0  # times the bound
LEVELS = ((15, 50), (-4, 12))  # the ends of the picture's colour scales, in metres and kelvins


@dataclass(frozen=True)
class Trial:
    """One scene of n boxes, and what the detector must not know of it."""

    images: Images
    truth: Layout
    shown: np.ndarray  # [n] the share of each box's pixels that no other hides
    bounds: np.ndarray  # [n, 3] Cramér-Rao, given the other boxes


def draw_trial(random: Random, site: Site, count: int, least_shown: float) -> Trial:
    """Boxes from the prior, given their count and that each shows this share of its pixels."""
    truth, sensor = EMPTY, site.sensor
    while len(truth.classes) < count:
        box = site.draw_box(random)
        truth = truth.plus(*box) if allowed(DIMS, site.limits, *truth, *box) else EMPTY
    boxes = site.boxes(truth)
    ground, whole = sensor.render(site.rays), sensor.render(site.rays, *boxes)
    alone = [sensor.render(site.rays, box) for box in boxes]
    shown = np.array([(image == whole)[image < ground].double().mean() for image in alone])
    if (shown < least_shown).any():
        return draw_trial(random, site, count, least_shown)
    bounds = np.zeros((count, 3))
    for k, (box, pose) in enumerate(zip(boxes, torch.tensor(truth.poses))):
        others, rays = boxes[:k] + boxes[k + 1 :], site.rays[alone[k] < ground]
        bounds[k] = cramer_rao(sensor.information(pose, box.dims, *others, rays=rays))[0].numpy()
    return Trial(site.photograph(random, boxes, draw_warmth(random, truth.classes)), truth, shown, bounds)


def pose_errors(truth: Layout, found: Layout) -> np.ndarray:
    """[n, 3] for each true box; NaN unless a box of its class was found within half its length, or a metre."""
    offset = found.poses - truth.poses[:, None]
    offset[..., 2] = (offset[..., 2] + math.pi / 2) % math.pi - math.pi / 2
    distance = np.linalg.norm(offset[..., :2], axis=-1)
    paired = (found.classes == truth.classes[:, None]) & (distance < np.maximum(DIMS[truth.classes, :1] / 2, 1))
    errors = np.full((len(truth.classes), 3), np.nan)
    for box, other in zip(*linear_sum_assignment(np.where(paired, distance, 1e6))):
        errors[box] = offset[box, other] if paired[box, other] else np.nan
    return errors


def report(trials: list[Trial], views: list[View], found: list[Layout]) -> None:
    """Print the share of scenes that are right, and the pose errors of every box that was found."""
    errors = [pose_errors(trial.truth, layout) for trial, layout in zip(trials, found)]
    right = np.array([len(e) == len(layout.classes) and np.isfinite(e).all() for e, layout in zip(errors, found)])
    hidden = np.array([(trial.shown < 1).any() for trial in trials])
    print(f"  right: {right.sum()} of {len(right)} scenes; {right[hidden].sum()} of {hidden.sum()} with occlusion")
    error, bound = np.abs(np.concatenate(errors)), np.concatenate([trial.bounds for trial in trials])
    classes = np.concatenate([trial.truth.classes for trial in trials])
    relabelled = np.minimum(error[:, 2], math.pi / 2 - error[:, 2])  # as E_pose24 takes it
    error, bound = np.column_stack([error, relabelled]), np.column_stack([bound, bound[:, 2]])
    ratio = np.where(np.isfinite(bound), error / bound, np.nan)
    leads = [fit_of(view, trial.truth) - fit_of(view, layout) for trial, view, layout in zip(trials, views, found)]
    lead, gross = np.repeat(leads, [len(e) for e in errors]), (ratio > GROSS).any(1)
    groups = {"all": classes >= 0, "all but walkers": classes != CLASSES.index("walker")}
    print("  x, z, yaw, and yaw up to a quarter turn:")
    for name, boxes in (groups | {name: classes == k for k, name in enumerate(CLASSES)}).items():
        rms, over = (np.sqrt(np.nanmean(x[boxes] ** 2, 0)) for x in (error, ratio))
        seen, turned = np.isfinite(error[boxes, 0]).sum(), (error[boxes, 2] > math.pi / 4).sum()
        print(f"  {name:16}{seen:4} of {boxes.sum():3} found, {turned:2} turned. RMS {rms.round(3)},", end=" ")
        print(f"RMS of error over bound {over.round(2)}")
        if name in CLASSES and (boxes & gross).any():  # a large lead is a failed search; else the images mislead
            print(f"    at each gross error, the truth is likelier by {np.sort(lead[boxes & gross]).round(1)} nats")
    print(f"  within twice the bound: {((ratio <= 2).sum(0) / np.isfinite(ratio).sum(0)).round(3)}")


def picture(site: Site, trial: Trial, found: Layout, path: Path) -> None:
    """The two images, and the boxes from above."""
    figure = Figure((8, 3.3), layout="constrained")
    axes = figure.subplot_mosaic([["range", "above"], ["thermal", "above"]], width_ratios=(1.25, 1))
    for name, image, colours, limits in zip(("range", "thermal"), trial.images, ("viridis_r", "inferno"), LEVELS):
        axes[name].imshow(image.reshape(site.sensor.rows, -1), colours, clim=limits, interpolation="nearest")
        axes[name].set(xticks=[], yticks=[], ylabel=name)
    points = site.sensor.point_cloud(site.rays, torch.tensor(trial.images.ranges))
    above = axes["above"]
    above.plot(*points[points[:, 1] < site.sensor.height - 0.2][:, ::2].T, ".", ms=1.5, color=colour("noisy"))
    for layout, style in ((trial.truth, {"ec": colour("truth"), "lw": 2.5}), (found, {"ec": colour("kalman")})):
        for kind, (x, z, yaw) in zip(*layout):
            (length, _, width), angle = DIMS[kind], -math.degrees(yaw)
            corner = (x - length / 2, z - width / 2)
            above.add_patch(Rectangle(corner, length, width, angle=angle, rotation_point="center", fill=False, **style))
    for kind, box in zip(found.classes, site.boxes(found)):
        x, _, z = max(box.corners().tolist(), key=lambda corner: corner[2])
        above.text(x, z + 0.3, CLASSES[kind], ha="center", size=8)
    above.set(xlim=(-13, 13), ylim=(18, 44), aspect=1, xlabel="x (m)", ylabel="z (m)")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.detection", description=__doc__)
    parser.add_argument("--scenes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--cnr-db", type=float, default=20.0)
    parser.add_argument("--anomalies", type=float, default=0.02)
    parser.add_argument("--least-shown", type=float, default=0.25, help="of each box; 0 allows wholly hidden ones")
    parser.add_argument("--picture", type=Path, help="draw the first scene of four boxes with one partly hidden")
    args = parser.parse_args()
    torch.set_num_threads(1)
    site = Site(replace(Site.sensor, cnr_db=args.cnr_db, anomalies=args.anomalies))
    trials = [draw_trial(Random(args.seed, 0, k), site, k % 5, args.least_shown) for k in range(args.scenes)]
    shown = next((trial for trial in trials if len(trial.shown) == 4 and trial.shown.min() < 0.7), trials[-1])
    layout = detect(Random(0), site, shown.images)  # compiles, before any timing
    if args.picture:
        picture(site, shown, layout, args.picture)
    for name in ("range and thermal", "range alone"):
        found, views, seconds = [], [], []
        for k, trial in enumerate(trials):
            images = trial.images._replace(thermal=None) if name == "range alone" else trial.images
            began = time.process_time()
            found.append(detect(Random(args.seed, 1, k), site, images))
            seconds.append(time.process_time() - began)
            views.append(view_of(site, images))
        print(f"{name}: {np.mean(seconds):.2f} CPU seconds an image, and at most {max(seconds):.2f}")
        report(trials, views, found)
    print("range and thermal, told the classes and started at the true poses:")
    views = [view_of(site, trial.images) for trial in trials]
    report(trials, views, [settle(Random(args.seed, 2, k), views[k], trial.truth) for k, trial in enumerate(trials)])


if __name__ == "__main__":
    main()
