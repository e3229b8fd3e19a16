"""Camera-to-world poses, from a file of one trajectory in any format."""

from dataclasses import replace
from pathlib import Path

import torch

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.grouping import group
from trackb.formats.ids import Ids
from trackb.formats.opening import open_source
from trackb.formats.sampling import sample
from trackb.geometry.boxes import rigid_transform
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks


class Cameras:
    """A trajectory for each video. A lone one serves every video."""

    def __init__(self, path: Path, given: Conventions) -> None:
        self.path, self.source = path, open_source(path, given, cameras=True)
        self._paths: dict[str, Tracks] = {}
        for document in self.source.documents:
            tracks = group(document, replace(given, asymmetric=True), Findings()).tracks
            for number, video in enumerate(tracks.video_id):
                if video in self._paths:
                    raise InputError(
                        f"{document.path} holds a second trajectory of video {video!r}. Keep the camera's alone."
                    )
                track = tracks.select([number])
                self._paths[video] = track.where(track.measured)
        self._videos = Ids(self._paths)

    def _path_of(self, video: str) -> Tracks:
        lone = len(self._paths) == 1 and (self.path.is_file() or self.source.documents[0].path == self.path)
        found = next(iter(self._paths)) if lone else self._videos.find(video)
        if found is None or not self._paths[found].frames:
            raise InputError(f"{self.path} has no camera poses for video {video!r}. Add {video}.txt, or drop --camera.")
        return self._paths[found]

    def add_to(self, tracks: Tracks, findings: Findings) -> Tracks:
        """The tracks with the camera's pose at each frame, interpolated in time."""
        extrinsics = torch.empty(tracks.frames, 4, 4, dtype=torch.float64)
        for number, video in enumerate(dict.fromkeys(tracks.video_id)):
            camera, frames = self._path_of(video), (tracks.video[tracks.track] == number).nonzero()[:, 0]
            poses = sample(camera.timestamps_ns, camera.noisy, tracks.timestamps_ns[frames], symmetric=False)
            near = poses.dense | (poses.away <= tracks.step_seconds[tracks.track[frames]] / 2)
            if not near.any():
                raise InputError(f"{self.path} has no pose at the times of video {video!r}. Give both one clock.")
            findings.oddities["frames far in time from any camera pose"] += int((~near).sum())
            extrinsics[frames] = rigid_transform(poses.boxes.R, poses.boxes.center)
        return replace(tracks, extrinsics=extrinsics)
