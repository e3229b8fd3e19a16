"""Keep torch's CPU threads from spinning while other processes want their cores.

Between operations OpenMP's threads spin, which is fastest on an idle machine. On a busy one they use up their turns
waiting for one another, and training can be a hundred times slower. OMP_WAIT_POLICY is read before a script can set
it, and fewer threads would change the run's numbers. But GNU OpenMP all but stops spinning while it has more threads
than there are cores, so idle ones are kept for as long as the machine is busy.
"""

import os
import resource
import sys
import threading
import time
from functools import cache
from pathlib import Path

import torch

LOOK_SECONDS, CALM_SECONDS = 0.2, 10.0
BUSY_SHARE = 0.35  # of a core
BUSY_PREEMPTIONS = 10  # in one look; a thread that shares its core is preempted every few milliseconds


def _preemptions() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


def _others_seconds() -> float:
    """The CPU time that other processes have had on this one's cores."""
    cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(user) + int(nice) + int(system) for _, user, nice, system, *_ in (r for r in rows if r[0] in cores))
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


def _keep_idle_team() -> None:
    torch.ones(2**16 * torch.get_num_threads())  # a thread's first large operation makes it a team, which ends with it
    time.sleep(CALM_SECONDS)


def _watch() -> None:
    while True:
        before, others = _preemptions(), _others_seconds()
        time.sleep(LOOK_SECONDS)
        helpers = torch.get_num_threads() - 1
        shared = _others_seconds() - others > BUSY_SHARE * LOOK_SECONDS  # or our own threads preempted one another
        if helpers and shared and _preemptions() - before > BUSY_PREEMPTIONS:
            for _ in range((os.cpu_count() or 1) // helpers):
                threading.Thread(target=_keep_idle_team, daemon=True).start()
            time.sleep(CALM_SECONDS - 2 * LOOK_SECONDS)


@cache
def spin_only_when_idle() -> None:
    """Watch, for the rest of the process, unless the user has said how OpenMP is to wait."""
    if (
        sys.platform == "linux"
        and torch.get_num_threads() > 1
        and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & set(os.environ)
    ):
        threading.Thread(target=_watch, name="trackb-openmp", daemon=True).start()
