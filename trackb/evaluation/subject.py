"""What a report is of. A report may be refreshed, but not replaced unasked by that of another subject."""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trackb.corpus.corpus import Corpus
from trackb.evaluation.contenders import load_contenders
from trackb.tracks.checks import Findings

SAMPLE_TRACKS = 16


def describe_corpus(corpus: Corpus) -> dict[str, str]:
    """Its name and a digest, which covers some boxes: two estimators' corpora may share every id and length."""
    findings, rows = Findings(), np.arange(0, len(corpus), math.ceil(len(corpus) / SAMPLE_TRACKS))
    corpus.read_sound(rows, filter(corpus.can_read, ("kalman", "gt")), findings)
    digest = hashlib.sha256(f"{corpus.identity} {findings.checksum}".encode()).hexdigest()[:16]
    return {"corpus": corpus.path.resolve().name, "corpus_digest": digest}


def subject_of(corpus: Corpus, checkpoints: Sequence[str]) -> dict[str, Any]:
    """The part of a summary that says what it is of, before any method has run."""
    contenders = load_contenders(checkpoints, corpus.symmetric, "cpu")
    return describe_corpus(corpus) | {"about": {x.key: x.describe() for x in contenders}}


def _same_checkpoint(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """The same weights, or the same file of the same run, which may have trained on since."""
    if "weights" not in old:
        return old["checkpoint"] == new["checkpoint"]
    return old["weights"] == new["weights"] or (old["run_id"] is not None and old["run_id"] == new["run_id"])


def _same_corpus(old: dict[str, Any], new: dict[str, Any]) -> bool:
    if "corpus_digest" in old:
        return old["corpus_digest"] == new["corpus_digest"]
    # A report of trackb 0.1 has only the corpus's name, and, once the new figures are known, its input's error.
    error = old["methods"]["noisy"]["E_t"]
    new_error = new["methods"]["noisy"]["E_t"] if "methods" in new else error
    return old["corpus"] == new["corpus"] and math.isclose(error, new_error, rel_tol=1e-6)


def refreshes(folder: Path, summary: dict[str, Any]) -> bool:
    """Whether the folder's report is of the summary's corpus, and of no checkpoint that the summary lacks."""
    try:
        old = json.loads((folder / "metrics.json").read_bytes())
        before, now = ([x for x in report["about"].values() if "checkpoint" in x] for report in (old, summary))
        return _same_corpus(old, summary) and all(any(_same_checkpoint(a, b) for b in now) for a in before)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False
