"""`EnhanceNode`: the lifecycle, the parameters, and the one model that all cameras share."""

import logging
import sys
from typing import Any

import cv2
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidTopicNameException
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.validate_topic_name import validate_topic_name

from uw_enhance.enhancer import Enhancer
from uw_enhance.errors import InputError
from uw_enhance.media.topics import FOXGLOVE_VIDEO_TYPE, FRAME_TYPE
from uw_enhance.options import ModelOptions, NodeOptions
from uw_enhance.ros.backlog import BacklogPolicy
from uw_enhance.ros.camera_handler import CameraHandler
from uw_enhance.ros.link_monitor import LinkMonitor
from uw_enhance.ros.messages import get_message_class, is_type_available
from uw_enhance.ros.parameters import build_descriptor, describe_ignored_input
from uw_enhance.ros.send_queue import SendQueueGuard
from uw_enhance.runtime.devices import get_default_thread_count
from uw_enhance.stream import Stream

SUCCESS = TransitionCallbackReturn.SUCCESS
_MATCH_QOS_PERIOD_S, _DIAGNOSTICS_PERIOD_S, _RELOAD_PERIOD_S = 0.25, 1.0, 5.0
_RELOAD_FAILURE_COUNT = 5


class EnhanceNode(LifecycleNode):  # type: ignore[misc]
    """Enhances one or more cameras. `node_options` are the keyword arguments of rclpy's `Node`.

    The subscriptions and the monitoring timers have their own callback groups. Under `spin_node`,
    they therefore run while a callback of the default group loads a model.

    Attributes:
        settings: The current parameter values.
        cameras: One handler per camera while the node is configured, else empty.
        reload_timer: The timer that reloads the model after repeated inference failures.
    """

    def __init__(self, **node_options: Any) -> None:
        get_message_class(FRAME_TYPE)  # raises, with the fix, if uw_enhance_msgs is not built
        super().__init__("enhance_node", **node_options)
        self.cameras: list[CameraHandler] = []
        self._pending_streams: list[Stream] = []  # for parameters that are validated, not yet set
        self.settings = self._declare_settings()
        self._thread_count = self.settings.threads or get_default_thread_count()
        cv2.setNumThreads(self._thread_count)
        logging.getLogger("uw_enhance").addFilter(self._redirect_log_record)
        self.add_on_set_parameters_callback(self._validate_settings)
        self.add_post_set_parameters_callback(self._apply_settings)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._send_queue, self._link_monitor = SendQueueGuard(), LinkMonitor(self)
        clock = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may be paused
        group = MutuallyExclusiveCallbackGroup()
        self.create_timer(_MATCH_QOS_PERIOD_S, self._match_qos, group, clock)
        self.create_timer(_DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, group, clock)
        self.reload_timer = self.create_timer(_RELOAD_PERIOD_S, self._reload_on_error, clock=clock)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Load the model, and create the publishers."""
        try:
            streams = self._open_streams(self.settings)
        except Exception as error:  # rclpy would discard it without logging it
            self.get_logger().error(str(error))
            return TransitionCallbackReturn.FAILURE
        if not is_type_available(FOXGLOVE_VIDEO_TYPE):
            self.get_logger().info("enhanced/video is not published: it needs foxglove_msgs")
        backlog = BacklogPolicy()
        self.cameras = [
            CameraHandler(self, namespace, stream, self.settings, backlog, self._send_queue)
            for namespace, stream in zip(self.settings.cameras, streams, strict=True)
        ]
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Subscribe to the cameras."""
        for camera in self.cameras:
            camera.activate()
            self.get_logger().info(f"enhancing {camera.topic}")
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Unsubscribe from the cameras."""
        for camera in self.cameras:
            camera.deactivate()
        return SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Close the streams, and destroy the publishers."""
        cameras, self.cameras = self.cameras, []
        for camera in cameras:
            camera.close()
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        """Close the cameras, stop redirecting the library's log, and destroy the node."""
        self.on_cleanup(None)
        self._send_queue.close()
        logging.getLogger("uw_enhance").removeFilter(self._redirect_log_record)
        super().destroy_node()

    def _redirect_log_record(self, record: logging.LogRecord) -> bool:
        """Write a library warning to the ROS log. Returning False hides it from Python's log."""
        self.get_logger().warning(record.getMessage())
        return False

    def _declare_settings(self) -> NodeOptions:
        overrides = {name: parameter.value for name, parameter in self._parameter_overrides.items()}
        settings, specs = NodeOptions().apply_overrides(overrides), NodeOptions.get_specs()
        for warning in describe_ignored_input(overrides, sys.argv, self.get_fully_qualified_name()):
            self.get_logger().warning(warning)
        for namespace in settings.cameras:
            try:
                validate_topic_name(namespace.rstrip("/") + "/image_raw")
            except InvalidTopicNameException as error:
                raise InputError(f"cameras: '{namespace}' is not a valid namespace") from error
        for name, spec in specs.items():
            value = getattr(settings, name)
            value = list(value) if isinstance(value, tuple) else value
            self.declare_parameter(name, value, build_descriptor(spec), ignore_override=True)
        return settings

    def _open_streams(self, settings: NodeOptions) -> list[Stream]:
        """Load and warm up the model of `settings`, and return one stream per camera."""
        threads, resolution = self._thread_count, settings.resolution
        self.get_logger().info(f"loading model {settings.model}")
        enhancer = Enhancer(settings.model, settings.device, resolution=resolution, threads=threads)
        if enhancer.is_native:
            import torch

            torch.set_num_threads(threads)
        weights = enhancer.weights
        background = not weights.settings.is_real_time
        streams = [
            enhancer.stream(estimate_every=settings.estimate_every, background=background)
            for _ in settings.cameras
        ]
        if settings.share_correction:
            for stream in streams[1:]:
                stream.share_with(streams[0])
        self.get_logger().info(f"loaded model {weights.name} ({weights.hash}) on {enhancer.device}")
        return streams

    def _replace_streams(self, streams: list[Stream]) -> None:
        # Either list may be empty. A stream that has processed no frame has no thread to close.
        for camera, stream in zip(self.cameras, streams, strict=False):
            camera.replace_stream(stream)

    def _validate_settings(self, parameters: list[Parameter]) -> SetParametersResult:
        overrides = {parameter.name: parameter.value for parameter in parameters}
        self._pending_streams = []
        try:
            settings = self.settings.apply_overrides(overrides)
            if overrides.keys() & ModelOptions.get_specs():
                self._pending_streams = self._open_streams(settings)
        except Exception as error:  # a weights file can raise any type; the old model stays in use
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_settings(self, parameters: list[Parameter]) -> None:
        overrides = {parameter.name: parameter.value for parameter in parameters}
        self.settings = self.settings.apply_overrides(overrides)
        for camera in self.cameras:
            camera.set_parameters(self.settings)
        self._replace_streams(self._pending_streams)
        self._pending_streams = []

    def _match_qos(self) -> None:
        for camera in self.cameras:
            camera.match_qos()

    def _publish_diagnostics(self) -> None:
        warning = self._link_monitor.describe_slow_link(self._send_queue.collect_slow_topics())
        if statuses := [camera.build_status(warning) for camera in self.cameras]:
            array = DiagnosticArray(status=statuses)
            array.header.stamp = self.get_clock().now().to_msg()
            self._diagnostics_publisher.publish(array)

    def _reload_on_error(self) -> None:
        """Reload the model after repeated failures, which can clear a corrupt backend state."""
        if any(camera.pipeline.failure_count >= _RELOAD_FAILURE_COUNT for camera in self.cameras):
            try:
                self._replace_streams(self._open_streams(self.settings))
            except Exception as error:
                self.get_logger().error(f"reloading the model failed: {error}")
