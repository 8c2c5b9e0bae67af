import threading

import pytest

from uw_enhance.offline.prefetch import run_pipeline


def test_interrupt_while_a_thread_starts_leaves_no_item_in_progress(monkeypatch):
    start, threads, processed = threading.Thread.start, [], []

    def start_and_interrupt(thread):
        start(thread)
        threads.append(thread)
        if len(threads) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt), run_pipeline(range(9), processed.append) as outputs:
        next(outputs)
    assert len(threads) == 1
    assert processed == []
