"""Camera-to-world poses, from a file of one trajectory in any format."""

from dataclasses import replace
from pathlib import Path

import torch

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.grouping import group
from trackb.formats.ids import Ids
from trackb.formats.opening import CAMERA_IN_FOLDER, open_source
from trackb.formats.sampling import sample
from trackb.geometry.boxes import rigid_transform
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks
from trackb.wording import listed


class Cameras:
    """A trajectory for each video. A lone one serves every video."""

    def __init__(self, path: Path, given: Conventions) -> None:
        named = {role: column for role, column in given.columns.items() if not column.isdecimal()}
        given = replace(given, columns=named, asymmetric=True)  # numbered columns would fit any file
        self.path, self.source = path, open_source(path, given, cameras=True)
        self._paths: dict[str, Tracks] = {}
        for document in self.source.documents:
            tracks = group(document, given, Findings()).tracks
            body = given.camera_id and Ids(tracks.object_id).find(given.camera_id)
            for number, (video, name) in enumerate(zip(tracks.video_id, tracks.object_id)):
                if video in self._paths and not body:
                    raise InputError(
                        f"{document.path} holds several trajectories ({listed(tracks.object_id)}). Name the camera's "
                        "with --camera-id."
                    )
                if body in (None, name):
                    track = tracks.select([number])
                    self._paths[video] = track.where(track.measured)
        self._videos = Ids(self._paths)

    def _path_of(self, video: str) -> Tracks:
        own = [self.path, *(self.path / name for name in CAMERA_IN_FOLDER)]  # and not one of a folder of videos
        lone = len(self._paths) == 1 and self.source.documents[0].path in own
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
