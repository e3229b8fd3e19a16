"""The page of `trackb view`."""

from dataclasses import dataclass, replace

import torch

from trackb.errors import InputError
from trackb.evaluation.curves import trace
from trackb.evaluation.estimates import Estimates
from trackb.evaluation.level import AXES, camera_places, up_of
from trackb.evaluation.pages import PackedCurves, render, viewer_data
from trackb.geometry.boxes import Boxes
from trackb.tracks.tracks import Tracks

MAX_FRAMES = 50_000  # on one page, which is then some 25 MB


@dataclass(frozen=True)
class Viewed:
    """One track among the others of its video, which help to tell which way is up."""

    estimates: Estimates
    track: int
    symmetric: bool
    in_world: bool  # whether the boxes are in a world frame, and not the camera's
    notes: list[str]

    def moved_to_world(self) -> "Viewed":
        """The same boxes in the frame of the tracks' extrinsics."""
        tracks = self.estimates.tracks

        def moved(boxes: Boxes) -> Boxes:
            assert tracks.extrinsics is not None
            return boxes.to(torch.float64).transform(tracks.extrinsics.double())

        estimates = replace(
            self.estimates,
            tracks=replace(tracks, noisy=moved(tracks.noisy), gt=tracks.gt and moved(tracks.gt)),
            by_method={key: replace(x, boxes=moved(x.boxes)) for key, x in self.estimates.by_method.items()},
        )
        return replace(self, estimates=estimates, in_world=True)


def _shown_frames(tracks: Tracks, start: float) -> tuple[slice, list[str]]:
    """Of a track, and what to tell the reader if they are not all."""
    seconds = tracks.seconds
    first = int(torch.searchsorted(seconds, start))
    if first == len(seconds):
        raise InputError(f"{tracks.name(0)} ends at {seconds[-1]:g} s. Give an earlier --start.")
    end = min(first + MAX_FRAMES, len(seconds))
    note = f"These are frames {first + 1:,} to {end:,} of {len(seconds):,}."
    if end < len(seconds):
        note += f" Add --start {int(seconds[end])} to see the next."
    return slice(first, end), [note] * (end - first < len(seconds))


def view_page(viewed: Viewed, up: str | None, start: float) -> str:
    """The page, from `start` seconds into the track. `up` is y or z, if the user has said."""
    tracks, by_method = viewed.estimates.tracks, viewed.estimates.by_method
    vertical = torch.tensor(AXES[up]) if up else up_of(tracks, viewed.in_world, by_method["model"].boxes)
    frames, one = tracks.frames_of(torch.tensor([viewed.track])), tracks.select([viewed.track])
    shown, remarks = _shown_frames(one, start)
    frames, first_second = frames[shown], float(one.seconds[shown.start])
    one = replace(one.map_frames(lambda column: column[shown]), lengths=torch.tensor([len(frames)]))
    curves = trace(one, {key: x.map(lambda column: column[frames]) for key, x in by_method.items()}, viewed.symmetric)
    packed = PackedCurves(curves, camera_places(one, viewed.in_world))
    return render(
        "view.html",
        title=f"Track {one.object_id[0]} of video {one.video_id[0]}" + ", in the world frame" * viewed.in_world,
        notes=[*filter(None, viewed.notes), *remarks],
        symmetric=viewed.symmetric,
        data=viewer_data(packed, viewed.estimates.labels, vertical) | {"packed": packed.track(0, first_second)},
    )
