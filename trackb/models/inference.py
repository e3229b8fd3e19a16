"""Run a model over whole tracks of any length, and name the axes of what it returns."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.batching.layout import pack
from trackb.batching.packing import Packer, Placed
from trackb.geometry.boxes import Boxes
from trackb.geometry.precision import full_precision
from trackb.geometry.rotations import matrix_to_quaternion, normalize, quaternion_to_matrix
from trackb.models import banded, replay
from trackb.models.base import Prediction, TrackModel
from trackb.models.threads import side_by_side
from trackb.tracks import alignment
from trackb.tracks.tracks import Estimate, Tracks

BATCH_FRAMES = {"cpu": 4096, "bulk": 8192, "cuda": 65536}
BULK_FRAMES = 32_768  # from which the faster solver is worth loading, and larger batches their memory

Forward = Callable[[Batch], Prediction]
Columns = dict[str, Tensor]


class Inference:
    """Tracks made ready for a model. Validation keeps one, and runs it again as the weights change."""

    def __init__(self, model: TrackModel, tracks: Tracks) -> None:
        self.model, self.dtype, device = model, tracks.noisy.center.dtype, model.device
        ready = model.prepare(tracks.changed(gt=None, gt_valid=None))
        self.packer, self.overlap = Packer(ready, device), int(model.overlap * model.config.window)
        self.layout, self.overlapped, self.large = None, False, tracks.frames > BULK_FRAMES
        one_short = len(tracks) == 1 and tracks.frames <= min(replay.MOST_FRAMES, model.config.window)
        if not (one_short and model.replayable):
            pieces = self.packer.clock.overlapping(model.config.window, self.overlap)
            self.overlapped = int(pieces.length.sum()) > tracks.frames
            job = "cuda" if device.type == "cuda" else "bulk" if self.large else "cpu"
            self.layout = pack(pieces, BATCH_FRAMES[job])
        seen = tracks.measured if ready.kalman_valid is None else tracks.measured | ready.kalman_valid
        self.track, self.blind = tracks.track.to(device), ~tracks.any(seen)[tracks.track, None].to(device)
        self.votes = None
        if (labelling := ready.extras.get("labelling")) is not None:
            self.votes = alignment.count_votes(ready, labelling, ready.measured).to(device)

    def batches(self) -> Iterable[Placed]:
        """The windows, packed."""
        return [self.packer.lone(replay.ROW_MULTIPLE)] if self.layout is None else self.packer.batches(self.layout)

    def run(self, forward: Forward | None = None, calibrated: bool = True) -> Estimate:
        """Boxes and bounds for every frame, on the model's device. A track with no box at all gets NaN.

        `forward` stands in for the model's own, as an exported graph does.
        """
        with torch.no_grad(), full_precision(self.model.device):
            frames = self._per_frame(forward or self.model)
            if self.overlapped:
                q = matrix_to_quaternion(frames["R"].unflatten(-1, (3, 3)), squarings=2)
            else:
                q = normalize(frames["q"])
            boxes = Boxes(frames["center"].contiguous(), frames["log_dims"].exp(), quaternion_to_matrix(q))
            if self.votes is not None:
                order = None
                if (logits := frames.get("order_logits")) is not None:
                    order = (
                        logits.new_zeros(len(self.votes), logits.shape[1]).index_add_(0, self.track, logits).argmax(-1)
                    )
                if (labelling := alignment.elect(self.votes, order)).any():
                    boxes = boxes.relabel(labelling[self.track])
        if "log_bounds" not in frames:
            return Estimate(boxes)
        log_bounds = frames["log_bounds"] + self.model.log_calibration if calibrated else frames["log_bounds"]
        center_bound, angle_bound = log_bounds.exp().unbind(-1)
        return Estimate(boxes, center_bound, angle_bound.clamp_max(math.pi))

    def _per_frame(self, forward: Forward) -> Columns:
        """[F, C] each of the model's outputs, averaged where windows overlap."""
        inferring = torch.is_inference_mode_enabled()  # these modes belong to a thread
        bulk = banded.is_in_bulk() or self.large

        def answer(placed: Placed) -> tuple[Tensor, Tensor, dict[str, int]]:
            with torch.inference_mode(inferring), torch.no_grad(), banded.in_bulk(bulk):
                columns = self._columns(forward(placed.batch), placed)
                values = torch.cat([*columns.values()], -1).where(placed.batch.mask[..., None], 0)
                if self.overlapped:
                    values = values * self._fade(placed.phase)[..., None]
                return placed.frame.flatten(), values.flatten(0, 1), {name: x.shape[-1] for name, x in columns.items()}

        threads = len(self.layout.shapes) if self.layout is not None and self.track.is_cpu else 1
        total = None
        for frame, values, widths in side_by_side(answer, self.batches(), threads):  # noqa: B007
            total = values.new_zeros(len(self.track), values.shape[-1]) if total is None else total
            total.index_add_(0, frame, values)
        assert total is not None
        mean = (total / total[:, :1] if self.overlapped else total).to(self.dtype).masked_fill_(self.blind, torch.nan)
        return dict(zip(widths, mean.split_with_sizes([*widths.values()], -1)))

    def _columns(self, prediction: Prediction, placed: Placed) -> Columns:
        """[B, T, C] each. Rotations are averaged as matrices, which have no sign to get wrong."""
        pose = prediction.pose
        columns = (
            {"one": torch.ones_like(pose.q[..., :1]), "R": quaternion_to_matrix(pose.q).flatten(-2)}
            if self.overlapped
            else {"q": pose.q}
        )
        columns |= {"center": pose.center if placed.origin is None else pose.center + placed.origin}
        optional = {
            "log_dims": pose.log_dims,
            "log_bounds": prediction.log_bounds,
            "order_logits": prediction.order_logits,
        }
        return columns | {name: x for name, x in optional.items() if x is not None}

    def _fade(self, phase: Tensor) -> Tensor:
        """A window's say fades to nothing at its edges, so the joins cannot be seen."""
        inset = torch.minimum(phase + 0.5, self.model.config.window - 0.5 - phase)
        return torch.sin((inset / self.overlap).clamp_max(1) * (math.pi / 2)).square()


@torch.inference_mode()
def predict(model: TrackModel, tracks: Tracks, forward: Forward | None = None) -> Estimate:
    """Smooth checked tracks. The result is on the CPU."""
    return Inference(model, tracks).run(forward).map(Tensor.cpu)
