"""The true objects, which wait to be given estimates."""

from collections import defaultdict
from dataclasses import replace

import torch

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grouping import group
from trackb.formats.ids import Ids
from trackb.formats.pairing.ledger import Ledger
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks

NEAR = 0.4  # of the truth's time step: an estimate so near in time to a frame is of that frame


class Truth:
    """`tracks` have ground truth and no noisy box yet."""

    def __init__(self, documents: list[Document], given: Conventions, ledger: Ledger) -> None:
        groups = [group(document, given, Findings()) for document in documents]
        true, self.ledger = Tracks.cat([x.tracks for x in groups]), ledger
        self.symmetric = any(x.symmetric for x in groups)
        self.has_videos, self.has_ids = map(bool, documents[0].names[0][:2])
        self.pose_dims = given.dims  # poses on both sides get the same box
        if documents[0].dims is None:
            self.pose_dims = given.dims or tuple(true.noisy.dims[0].tolist())
            true.noisy.dims[:] = true.noisy.dims[0].clone()
        self.boxes, self.valid = true.noisy, true.measured
        nothing = torch.zeros_like(self.valid)
        self.tracks = replace(
            true, noisy=self.boxes.only(nothing), measured=nothing, gt=self.boxes, gt_valid=self.valid
        )

        self.objects: dict[str, dict[str, int]] = defaultdict(dict)  # each video's ids, and their tracks
        for number, (video, name) in enumerate(zip(true.video_id, true.object_id)):
            if self.objects[video].setdefault(name, number) != number:
                raise InputError(f"Two files of the truth hold {true.name(number)}. Keep one, or rename one's video.")
        self._videos = Ids(self.objects)
        ledger.videos.update(self.objects)

    def find(self, ids: Ids, name: str) -> str | None:
        """The truth's spelling of an estimate's id."""
        if (found := ids.find(name)) is not None and found != name:
            self.ledger.respelt[name] = found
        return found

    def videos_for(self, document: Document, only_file: bool) -> dict[str, str | None]:
        """The true video for each of a document's. One on each side is a pair, whatever their files are called."""
        own, both_named = set(document.videos), self.has_videos and document.names[0].video
        if only_file and len(own) == len(self.objects) == 1 and not both_named:
            return dict(zip(own, self.objects))
        return {name: self.find(self._videos, name) for name in sorted(own)}

    def dims_for(self, document: Document) -> tuple[float, ...] | None:
        """The size to give a document's poses. Taking it from true boxes would leak them."""
        if document.dims is None and self.pose_dims is None:
            raise InputError(f"{document.path} holds poses with no size. Give the object's with --dims X,Y,Z.")
        return self.pose_dims
