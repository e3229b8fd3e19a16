"""Time a function or a process."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from threading import Thread


@dataclass(frozen=True)
class Finished:
    """A process's wall time, peak resident memory, and each line of its output with when it came."""

    seconds: float
    gigabytes: float
    lines: list[tuple[float, str]]

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def _watch_memory(pid: int, peak: list[int]) -> None:
    """Keep a process's peak in kilobytes. `ru_maxrss` would start from this process's own."""
    with suppress(OSError):
        while found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            peak[0] = int(found[1])
            time.sleep(0.02)


def python(*arguments: object, until: Callable[[str], bool] | None = None) -> Finished:
    """Run Python to its end, or stop it at the first line that `until` accepts."""
    started, lines, stopped = time.perf_counter(), [], False
    peak = [0]
    command = [sys.executable, "-B", "-u", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        Thread(target=_watch_memory, args=(process.pid, peak), daemon=True).start()
        for line in process.stdout:
            lines.append((time.perf_counter() - started, line.rstrip()))
            if until is not None and not stopped and until(line):
                process.terminate()
                stopped = True
    if process.returncode and not stopped:
        sys.exit("\n".join([" ".join(command), *(line for _, line in lines)]))
    return Finished(time.perf_counter() - started, peak[0] / 2**20, lines)


def seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return median(times)


def show(name: str, result: object) -> None:
    """One row."""
    print(f"{name:58}{result}", flush=True)
