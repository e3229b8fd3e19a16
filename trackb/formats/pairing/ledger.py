"""What became of the estimates. Each row ends as a keyframe, or is counted as dropped."""

from collections import Counter
from dataclasses import dataclass, field

from trackb.tracks.tracks import Tracks
from trackb.wording import counted, listed, plural


@dataclass
class Ledger:
    """Filled in as files are paired and tracks are thinned."""

    rows: int = 0
    methods: set[str] = field(default_factory=set)  # by which they were paired
    dropped: Counter[str] = field(default_factory=Counter)
    interpolated: int = 0  # frames whose truth was
    respelt: dict[str, str] = field(default_factory=dict)  # the truth's id for an estimate's
    strangers: list[str] = field(default_factory=list)  # estimated objects or videos that have no truth
    unseen: list[str] = field(default_factory=list)  # true objects that have no estimate
    videos: set[str] = field(default_factory=set)  # the truth's

    def lines(self, tracks: Tracks) -> list[str]:
        """For the user, given the tracks that are left."""
        keyframes, methods = int(tracks.measured.sum()), " or ".join(sorted(self.methods)) or "id"
        lines = [f"Paired {keyframes:,} of {plural(self.rows, 'estimate')}, by {methods}."]
        if any(self.dropped.values()):
            lines.append(f"  Dropped estimates {counted(self.dropped)}.")
        if self.interpolated:
            lines.append(f"  The truth was interpolated to {plural(self.interpolated, 'frame')}.")
        lists = {
            "Taken for the truth's ids": [f"{ours} as {theirs}" for ours, theirs in self.respelt.items()],
            "Estimates with no truth": list(dict.fromkeys(self.strangers)),
            "Truth with no estimate": self.unseen,
            "Videos left with no track": sorted(self.videos - set(tracks.video_id)),
        }
        return lines + [f"  {what}: {listed(names, shown=30)}." for what, names in lists.items() if names]
