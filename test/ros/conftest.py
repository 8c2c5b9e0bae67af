import contextlib

import pytest


@pytest.fixture(scope="module")
def start_node(ros, tmp_path_factory):
    """A context manager that starts the real node as a process, and yields its `NodeHarness`."""
    from node_harness import NodeHarness

    @contextlib.contextmanager
    def start_process(*arguments, **parameters):
        with NodeHarness(tmp_path_factory.mktemp("node") / "log") as harness:
            harness.start_process(*arguments, **parameters)
            yield harness

    return start_process


@pytest.fixture(scope="module")
def shared_harness(start_node):
    with start_node(device="cpu") as harness:
        yield harness


@pytest.fixture
def harness(shared_harness):
    """The harness of a node that a module's tests share. It is reset after each test."""
    yield shared_harness
    shared_harness.reset()


@pytest.fixture
def empty_harness(ros, tmp_path):
    """A harness that has not started a node."""
    from node_harness import NodeHarness

    with NodeHarness(tmp_path / "log") as harness:
        yield harness


@pytest.fixture
def failing_gpu(monkeypatch):
    """Simulates an NVIDIA driver whose backend raises. Returns the error's message."""
    from uw_enhance.runtime import devices, selection

    reason, create_backend = "no kernel image is available", selection.create_torch_backend

    def create_failing_backend(weights, device, is_native):
        if device != "cpu":
            raise RuntimeError(reason)
        return create_backend(weights, device, is_native)

    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(devices, "find_cuda_error", lambda device="cuda": None)
    monkeypatch.setattr(selection, "create_torch_backend", create_failing_backend)
    selection._log_fallback_once.cache_clear()
    return reason
