"""A whole piece of work for each thread: most of a model's operations are too small to share out."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

MOST_THREADS = 4  # more would only wait for Python's lock

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def side_by_side(work: Callable[[Piece], Result], pieces: Iterable[Piece], most: int) -> Generator[Result, None, None]:
    """The results in order, from `most` threads at most. Meanwhile torch takes one thread for each operation."""
    before, running = torch.get_num_threads(), deque[Future[Result]]()
    threads = min(before, most, MOST_THREADS)
    if threads == 1:
        yield from map(work, pieces)
        return
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            for piece in pieces:
                running.append(pool.submit(work, piece))
                if len(running) > threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        torch.set_num_threads(before)
