"""The `enhance_node` executable."""

import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

from uw_enhance.errors import run_command
from uw_enhance.ros.messages import initialize_ros
from uw_enhance.runtime.process import tune_process

_EXIT_CRASHED = 3  # the launch file fails on status 1, which means that the node did not start


def _run_node() -> int:
    is_stopping = is_loading = False

    def on_signal(*_: object) -> None:
        # Only the initial model load is interrupted, because it can take many seconds. Elsewhere
        # an exception could abort the import of an extension module, or a frame in progress.
        nonlocal is_stopping
        was_stopping, is_stopping = is_stopping, True
        if is_loading and not was_stopping:
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    initialize_ros()
    import psutil
    import rclpy

    from uw_enhance.ros.executor import spin_node
    from uw_enhance.ros.node import SUCCESS, EnhanceNode
    from uw_enhance.ros.parameters import parse_overrides

    node = EnhanceNode(parameter_overrides=parse_overrides(sys.argv))
    try:
        is_loading = True
        if node.settings.autostart and not is_stopping:
            if node.trigger_configure() != SUCCESS:
                return 0 if is_stopping else 1
            node.trigger_activate()
        is_loading = False
        with ThreadPoolExecutor(2) as workers:
            spin_node(node, lambda: is_stopping, workers)
            for export_process in psutil.Process().children():  # a worker may be waiting for it
                export_process.kill()
    except KeyboardInterrupt:
        pass
    except Exception:
        if is_loading:
            raise
        traceback.print_exc()
        return _EXIT_CRASHED
    finally:
        is_loading = False
        node.destroy_node()
        rclpy.shutdown()
    return 0


def main() -> int:
    """Run the node until SIGINT or SIGTERM. Return 0; 1 if it cannot start; 3 if it crashes."""
    tune_process()
    return run_command("enhance_node", _run_node)


if __name__ == "__main__":
    sys.exit(main())
