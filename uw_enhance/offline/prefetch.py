"""A threaded pipeline, in which each stage runs ahead of the next by a bounded number of items."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice

_QUEUE_SIZE = 3  # the items that a stage may prefetch, which bounds memory


def _prefetch_items[Item](items: Iterable[Item]) -> Generator[Item]:
    """Yield `items`, which a worker thread produces. Closing the generator stops the thread."""
    iterator, executor = iter(items), ThreadPoolExecutor(1)
    try:
        # A thread whose start is interrupted is never joined, so it must not have `items` yet.
        executor.submit(int).result()
        # Each future gives a list of one item, or an empty list at the end.
        pending = deque(executor.submit(list, islice(iterator, 1)) for _ in range(_QUEUE_SIZE))
        while batch := pending.popleft().result():
            pending.append(executor.submit(list, islice(iterator, 1)))
            yield batch.pop()
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_threads[Input, Output](
    process: Callable[[Input], Output], items: Iterable[Input], thread_count: int
) -> Generator[Output]:
    """Yield `process(item)` for each of `items` in order, computed on `thread_count` threads.

    Unlike `Executor.map`, it consumes `items` lazily. Closing the generator stops the threads.
    """
    executor = ThreadPoolExecutor(thread_count)
    try:
        futures = (executor.submit(process, item) for item in items)
        pending = deque(islice(futures, thread_count + _QUEUE_SIZE))
        while pending:
            yield pending.popleft().result()
            pending.extend(islice(futures, 1))
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def run_pipeline[Input, Output](
    source: Iterable[Input], process: Callable[[Input], Output]
) -> Iterator[Iterator[Output]]:
    """Provide an iterator of `process(item)` for each item of `source`, in order.

    `source` and `process` each run on their own thread, until the context exits.
    """
    inputs = _prefetch_items(source)
    with closing(inputs), closing(_prefetch_items(map(process, inputs))) as outputs:
        yield outputs
