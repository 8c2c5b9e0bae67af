"""The node's executor: frames run on the calling thread, and model loading on worker threads.

rclpy's multi-threaded executor would do the same, but it busy-waits each time that it dispatches a
callback, which uses more CPU time than the frames do.
"""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Executor

from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.service import Service
from rclpy.task import Task

from uw_enhance.ros.node import EnhanceNode


def spin_node(node: EnhanceNode, should_stop: Callable[[], object], workers: Executor) -> None:
    """Run the callbacks of `node` until `should_stop()` is true; it is polled at least at 1 Hz.

    Service requests and the reload timer run on `workers`, because they may load a model.
    """
    executor, task_started = SingleThreadedExecutor(), threading.Semaphore(0)
    executor.add_node(node)

    def run_task(task: Task) -> None:
        task_started.release()
        task()
        if error := task.exception():
            node.get_logger().error(f"a service request failed: {error!r}")

    while not should_stop():
        # A lifecycle transition can destroy a subscription while the executor lists it.
        with contextlib.suppress(TimeoutException, InvalidHandle):
            task, entity, _ = executor.wait_for_ready_callbacks(timeout_sec=1.0)
            if isinstance(entity, Service) or entity is node.reload_timer:
                workers.submit(run_task, task)
                task_started.acquire(timeout=0.01)  # until then the executor returns it again
            else:
                task()
                task.result()
