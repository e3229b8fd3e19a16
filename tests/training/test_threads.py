"""Idle OpenMP teams, which stop the spinning, are kept only on a busy machine."""

import itertools
import os
from types import SimpleNamespace

import pytest
import torch

from trackb.training import threads


@pytest.mark.parametrize(("preemptions", "others", "busy"), [(1, 0.2, False), (60, 0.0, False), (60, 0.2, True)])
def test_openmp_gets_more_threads_than_cores_only_while_others_preempt_it(monkeypatch, preemptions, others, busy):
    teams, looks = [], iter(range(2))

    def thread(target, daemon):
        return SimpleNamespace(start=lambda: teams.append(target))

    monkeypatch.setattr(threads, "_preemptions", itertools.count(step=preemptions).__next__)
    monkeypatch.setattr(threads, "_others_seconds", itertools.count(step=others).__next__)
    monkeypatch.setattr(threads, "time", SimpleNamespace(sleep=lambda seconds: next(looks)))
    monkeypatch.setattr(threads, "threading", SimpleNamespace(Thread=thread))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    with pytest.raises(StopIteration):
        threads._watch()
    assert (8 + 7 * len(teams) > 16) == busy
