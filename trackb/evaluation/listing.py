"""The report's table of tracks, and which of them the page has room to show."""

import shlex
from typing import Any

import torch
from torch import Tensor

from trackb.evaluation.curves import Curves, trace
from trackb.evaluation.methods import Evaluation
from trackb.evaluation.pages import script_json
from trackb.evaluation.statistics import track_means

PAGE_BYTES = 23_000_000  # for the table and the tracks, which leaves two of a page's 25 MB for the rest
TABLE_BYTES = PAGE_BYTES // 3
METRICS = ("E_pose24", "E_pose", "IoU")
MAX_MODELS = 4  # columns that fit beside the others
MAX_CAPTION = 300  # characters
MIN_EXAMPLE_FRAMES = 10
_PACKING_BYTES = 130  # around a packed track's values


def _errors(evaluation: Evaluation) -> Tensor:
    """[N] the first model's mean E_pose24 on each track."""
    return track_means(evaluation.tracks, evaluation.methods["model"].values["E_pose24"], evaluation.tracks.scored)


def examples(evaluation: Evaluation) -> dict[str, int]:
    """The first model's best, median and worst tracks, out of those long enough to show something."""
    frames = evaluation.tracks.sum(evaluation.tracks.scored.long())
    candidates = (frames >= min(MIN_EXAMPLE_FRAMES, int(frames.max()))).nonzero()[:, 0]
    ranked = candidates[_errors(evaluation)[candidates].argsort()].tolist()
    return {"best": ranked[0], "median": ranked[len(ranked) // 2], "worst": ranked[-1]}


def curves_of(evaluation: Evaluation, chosen: list[int]) -> Curves:
    """Every method's curves on the chosen tracks."""
    frames, methods = evaluation.tracks.frames_of(torch.tensor(chosen, dtype=torch.long)), evaluation.methods
    estimates = {key: x.comparison.estimate.map(lambda column: column[frames]) for key, x in methods.items()}
    ious = {key: x.values["IoU"][frames] for key, x in methods.items()}
    return trace(evaluation.tracks.select(chosen), estimates, evaluation.symmetric, ious)


def table_methods(evaluation: Evaluation) -> dict[str, str]:
    """The labels of the methods that have a column."""
    keys = ("noisy", "kalman", "rts", *evaluation.models[:MAX_MODELS])
    return {key: method.label for key, method in evaluation.methods.items() if key in keys}


def table_rows(evaluation: Evaluation) -> dict[int, dict[str, Any]]:
    """A row for each track, as far as they fit: the examples, and then from the worst track to the best."""
    tracks, methods = evaluation.tracks, [evaluation.methods[key] for key in table_methods(evaluation)]
    means = {
        key: track_means(tracks, torch.stack([x.values[key] for x in methods], 1), tracks.scored).round(decimals=5)
        for key in METRICS
    }
    frames, rows, size = tracks.sum(tracks.scored.long()).tolist(), {}, 0
    worst_first = _errors(evaluation).nan_to_num(-1).argsort(descending=True).tolist()
    for n in dict.fromkeys([*examples(evaluation).values(), *worst_first]):
        video, name = tracks.video_id[n], tracks.object_id[n]
        rows[n] = {
            "video": video,
            "object": name,
            "category": tracks.category[n],
            "caption": evaluation.captions[n][:MAX_CAPTION],
            "frames": frames[n],
            "scores": {key: means[key][n].tolist() for key in METRICS},
            "options": shlex.join([f"--video={video}", f"--object={name}"]),
        }
        if (size := size + len(script_json(rows[n]))) > TABLE_BYTES and len(rows) >= 3:
            break
    return rows


def with_room(evaluation: Evaluation, rows: dict[int, dict[str, Any]], columns: int) -> list[int]:
    """The tracks whose `columns` values a frame fit beside the table, in the order of its `rows`."""
    room, chosen = PAGE_BYTES - len(script_json(list(rows.values()))), []
    lengths = evaluation.tracks.lengths.tolist()
    for n in rows:
        size = _PACKING_BYTES + lengths[n] * columns * 16 // 3  # four bytes a value, and base64 adds a third
        if size <= room:
            room -= size
            chosen.append(n)
    return chosen
