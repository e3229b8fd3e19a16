"""Every method's boxes for some tracks. The report and `trackb view` both get theirs here, so they agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trackb.corpus.corpus import Corpus
from trackb.errors import InputError
from trackb.evaluation.contenders import Contender
from trackb.filters.baselines import tuned_baselines, with_kalman
from trackb.filters.frames import Measurements
from trackb.tracks.tracks import Estimate, Tracks


@dataclass(frozen=True)
class Estimates:
    """Each mapping is by key: noisy, kalman, the baselines, then model, model_2 and so on."""

    tracks: Tracks  # with rts as their Kalman box, if it stood in
    by_method: dict[str, Estimate]
    labels: dict[str, str]
    about: dict[str, dict[str, Any]]


def held_out_videos(corpus: Corpus, contenders: Sequence[Contender]) -> tuple[list[str], str]:
    """The corpus's validation videos, or else those that the checkpoints' runs all held out; and their origin."""
    split, everything = corpus.split(), set(corpus.video_id)
    lists = {x.name: held for x in contenders if (held := everything.intersection(x.run.get("validation_videos", ())))}
    if split.stored or not lists:
        return split.validation, split.origin
    if not (common := set.intersection(*lists.values())):
        raise InputError(f"The checkpoints held out no video of {corpus.source} in common. Evaluate them one by one.")
    return sorted(common), (
        f"The validation videos ({len(common):,} of {len(everything):,}) are those held out in training "
        f"{' and '.join(lists)}, as the corpus names none."
    )


def readable_groups(corpus: Corpus, rts_as_kalman: bool) -> list[str]:
    """The optional columns that the methods use, of those that the corpus has."""
    stored_kalman = corpus.has("kalman") and not rts_as_kalman
    return [*["kalman"] * stored_kalman, *filter(corpus.has, ("frame_index", "extrinsics"))]


def run_methods(
    tracks: Tracks,
    contenders: Sequence[Contender],
    baselines: Sequence[str],
    training: Tracks | None,
    needs_kalman: bool = True,
) -> Estimates:
    """Run the models, and the `baselines` tuned on `training`. If it `needs_kalman` and has none, rts stands in."""
    stands_in = needs_kalman and tracks.kalman is None
    symmetric = contenders[0].smoother.model.symmetric
    filters = tuned_baselines([*["rts"] * stands_in, *baselines], training, symmetric)
    filtered = {}
    if filters:
        seen = Measurements.of(tracks, symmetric)
        filtered = {name: method.on(seen) for name, method in filters.items()}
    if stands_in:
        tracks = with_kalman(tracks, filtered["rts"].boxes)

    by_method = {"noisy": Estimate(tracks.noisy)} | ({"kalman": Estimate(tracks.kalman)} if tracks.kalman else {})
    labels, about = {name: name for name in by_method}, {}
    for name in baselines:
        by_method[name], about[name] = filtered[name], filters[name].describe()
        remarks = ", ".join(["causal"] * about[name]["causal"] + ["self-tuned"] * (not about[name]["tuned"]))
        labels[name] = f"{name} ({remarks})" if remarks else name
    for x in contenders:
        by_method[x.key], labels[x.key], about[x.key] = x.smoother.estimate(tracks), x.name, x.describe()
    return Estimates(tracks, by_method, labels, about)
