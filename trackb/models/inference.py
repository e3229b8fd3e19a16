"""Run a model over whole tracks of any length, and name the axes of what it returns."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.batching.layout import pack
from trackb.batching.packing import Packer, Placed
from trackb.geometry.boxes import Boxes
from trackb.geometry.precision import full_precision
from trackb.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix
from trackb.models.base import Prediction, TrackModel
from trackb.tracks import alignment
from trackb.tracks.tracks import Estimate, Tracks

BATCH_FRAMES = {"cpu": 4096, "cuda": 65536}


class Inference:
    """Tracks made ready for a model. Validation keeps one, and runs it again as the weights change."""

    def __init__(self, model: TrackModel, tracks: Tracks) -> None:
        self.model, self.dtype, device = model, tracks.noisy.center.dtype, model.device
        ready = model.prepare(replace(tracks, gt=None, gt_valid=None))
        self.packer = Packer(ready, device)
        self.overlap = int(model.overlap * model.config.window)
        pieces = self.packer.clock.overlapping(model.config.window, self.overlap)
        self.layout = pack(pieces, BATCH_FRAMES.get(device.type, BATCH_FRAMES["cpu"]))
        seen = tracks.measured if ready.kalman_valid is None else tracks.measured | ready.kalman_valid
        self.track, self.blind = tracks.track.to(device), ~tracks.any(seen).to(device)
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
                values = _flatten(prediction, placed.origin)
                # A window's say fades to nothing at its edges, so the joins cannot be seen.
                inset = torch.minimum(placed.phase + 0.5, model.config.window - 0.5 - placed.phase)
                fade = torch.sin((inset / self.overlap).clamp_max(1) * (math.pi / 2)).square()
                weighted = values.where(placed.batch.mask[..., None], 0) * fade[..., None]
                total = values.new_zeros(len(self.track), values.shape[-1]) if total is None else total
                total.index_add_(0, placed.frame.flatten(), weighted.flatten(0, 1))
            assert total is not None
            mean = (total[:, 1:] / total[:, :1]).to(self.dtype).masked_fill_(self.blind[self.track, None], torch.nan)
            R = quaternion_to_matrix(matrix_to_quaternion(mean[:, 6:15].unflatten(-1, (3, 3)), squarings=2))
            boxes = Boxes(mean[:, :3], mean[:, 3:6].exp(), R)
            if self.votes is not None:
                order = None
                if prediction.order_logits is not None:
                    order = mean.new_zeros(len(self.votes), 6).index_add_(0, self.track, mean[:, -6:]).argmax(-1)
                boxes = boxes.relabel(alignment.elect(self.votes, order)[self.track])
        if prediction.log_bounds is None:
            return Estimate(boxes)
        bounds = (mean[:, 15:17] + calibrated * model.log_calibration).exp()
        return Estimate(boxes, bounds[:, 0], bounds[:, 1].clamp_max(math.pi))


def _flatten(prediction: Prediction, origin: Tensor | None) -> Tensor:
    """[B, T, C] a one, and then everything that is averaged where windows overlap."""
    pose = prediction.pose
    center = pose.center if origin is None else pose.center + origin
    parts = [torch.ones_like(pose.q[..., :1]), center, pose.log_dims, quaternion_to_matrix(pose.q).flatten(-2)]
    return torch.cat(parts + [x for x in (prediction.log_bounds, prediction.order_logits) if x is not None], -1)


@torch.inference_mode()
def predict(model: TrackModel, tracks: Tracks, forward: Callable[[Batch], Prediction] | None = None) -> Estimate:
    """Smooth checked tracks. The result is on the CPU."""
    return Inference(model, tracks).run(forward).map(Tensor.cpu)
