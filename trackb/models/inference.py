"""Run a model over whole tracks of any length, and name the axes of what it returns."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.batching.packing import Packer, Placed, pack
from trackb.geometry.boxes import Boxes
from trackb.geometry.precision import full_precision
from trackb.geometry.rotations import matrix_to_quaternion, norm, quaternion_to_matrix
from trackb.models.base import Prediction, TrackModel
from trackb.tracks import alignment
from trackb.tracks.tracks import Estimate, Tracks

BATCH_FRAMES = {"cpu": 4096, "cuda": 65536}
FAR = 1000  # sizes from the origin, beyond which a track is taken to be in map coordinates


class Inference:
    """Tracks made ready for a model. Validation keeps one, and runs it again as the weights change."""

    def __init__(self, model: TrackModel, tracks: Tracks) -> None:
        self.model, self.dtype, device = model, tracks.noisy.center.dtype, model.device
        origin = _origin(tracks)
        ready = model.prepare(_moved(replace(tracks, gt=None, gt_valid=None), origin))
        self.packer = Packer(ready, device)
        pieces = self.packer.clock.overlapping(model.config.window)
        self.layout = pack(pieces, BATCH_FRAMES.get(device.type, BATCH_FRAMES["cpu"]))
        seen = tracks.measured if ready.kalman_valid is None else tracks.measured | ready.kalman_valid
        self.track, self.blind = tracks.track.to(device), ~tracks.any(seen).to(device)
        self.origin = None if origin is None else origin.to(device)
        self.votes = None
        if (labelling := ready.extras.get("labelling")) is not None:
            self.votes = alignment.count_votes(ready, labelling, ready.measured).to(device)

    def batches(self) -> Iterable[Placed]:
        """The windows, packed."""
        return self.packer.batches(self.layout)

    @torch.no_grad()
    def run(self, forward: Callable[[Batch], Prediction] | None = None, calibrated: bool = True) -> Estimate:
        """Boxes and bounds for every frame, on the model's device. A track with no box at all gets NaN.

        `forward` stands in for the model's own, as an exported graph does.
        """
        model, total = self.model, None
        with full_precision(model.device):
            for placed in self.batches():
                prediction = (forward or model)(placed.batch)
                values = _flatten(prediction)
                # A window's say fades to nothing at its edges, so the joins cannot be seen.
                fade = torch.sin((placed.phase + 0.5) * (math.pi / model.config.window)).square()
                weighted = values.where(placed.batch.mask[..., None], 0) * fade[..., None]
                total = values.new_zeros(len(self.track), values.shape[-1]) if total is None else total
                total.index_add_(0, placed.frame.flatten(), weighted.flatten(0, 1))
            assert total is not None
            mean = (total[:, 1:] / total[:, :1]).to(self.dtype).masked_fill_(self.blind[self.track, None], torch.nan)
            R = quaternion_to_matrix(matrix_to_quaternion(mean[:, 6:15].unflatten(-1, (3, 3)), squarings=2))
            boxes = Boxes(mean[:, :3] if self.origin is None else mean[:, :3] + self.origin, mean[:, 3:6].exp(), R)
            if self.votes is not None:
                order = None
                if prediction.order_logits is not None:
                    order = mean.new_zeros(len(self.votes), 6).index_add_(0, self.track, mean[:, -6:]).argmax(-1)
                boxes = boxes.relabel(alignment.elect(self.votes, order)[self.track])
        if prediction.log_bounds is None:
            return Estimate(boxes)
        bounds = (mean[:, 15:17] + calibrated * model.log_calibration).exp()
        return Estimate(boxes, bounds[:, 0], bounds[:, 1].clamp_max(math.pi))


def _flatten(prediction: Prediction) -> Tensor:
    """[B, T, C] a one, and then everything that is averaged where windows overlap."""
    pose = prediction.pose
    parts = [torch.ones_like(pose.q[..., :1]), pose.center, pose.log_dims, quaternion_to_matrix(pose.q).flatten(-2)]
    return torch.cat(parts + [x for x in (prediction.log_bounds, prediction.order_logits) if x is not None], -1)


def _origin(tracks: Tracks) -> Tensor | None:
    """[F, 3] a point to measure from, for tracks in map coordinates, which float32 cannot resolve."""
    boxes = tracks.noisy
    far = norm(boxes.center)[:, 0] > FAR * boxes.dims.amax(-1).clamp_min(1)
    if not far.any():
        return None
    anchor = boxes[tracks.neighbours(tracks.measured)[0][tracks.starts]]
    origin = anchor.center - 10 * anchor.dims.amax(-1, keepdim=True) * torch.tensor([0, 0, 1])
    return origin.where(~tracks.any(~far & tracks.measured)[:, None], 0)[tracks.track]


def _moved(tracks: Tracks, origin: Tensor | None) -> Tracks:
    if origin is None:
        return tracks
    kalman = tracks.kalman and replace(tracks.kalman, center=tracks.kalman.center - origin)
    return replace(tracks, noisy=replace(tracks.noisy, center=tracks.noisy.center - origin), kalman=kalman)


@torch.inference_mode()
def predict(model: TrackModel, tracks: Tracks, forward: Callable[[Batch], Prediction] | None = None) -> Estimate:
    """Smooth checked tracks. The result is on the CPU."""
    return Inference(model, tracks).run(forward).map(Tensor.cpu)
