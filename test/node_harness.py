"""Publishers, subscribers and service clients for testing a real enhance_node."""

import contextlib
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import rclpy
from cameras import encode_image_fields
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter, parameter_value_to_python

from tools import ros_graph
from uw_enhance.media.topics import IMAGE_TYPE, OUTPUT_TOPIC_TYPES
from uw_enhance.options import NodeOptions
from uw_enhance.ros.executor import spin_node
from uw_enhance.ros.messages import build_message, get_message_class
from uw_enhance.ros.node import EnhanceNode


def find_output(received, message):
    """Return the first message in `received` that has the header of `message`, or None."""
    return next((output for output in received if output.header == message.header), None)


class NodeHarness(contextlib.ExitStack):
    """A test node in a private namespace. `reset` destroys the `endpoints` that a test created."""

    def __init__(self, log_path):
        super().__init__()
        log_path.touch()
        self.log_path, self.namespace = log_path, ros_graph.generate_namespace()
        self.node = rclpy.create_node("harness", namespace=self.namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.callback(self.node.destroy_node)
        self.callback(self.executor.shutdown)
        self.endpoints = contextlib.ExitStack()
        self._is_discovered = False
        self._stamps_s = itertools.count(10, 10)  # each gap resets the stream
        self._modified_parameters, self._statuses = set(), []
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def _on_diagnostics(self, array):
        self._statuses += [status for status in array.status if self.namespace in status.name]

    def start_process(self, *arguments, **parameters):
        """Start the node, with the further command line `arguments`."""
        command = ros_graph.build_node_command(self.namespace, **parameters)
        self.start_command(sys.executable, "-m", *command, *arguments)

    def start_command(self, *command):
        """Start `command` as `self.process`, with its output in the log."""
        output = self.enter_context(self.log_path.open("w"))
        self.process = self.enter_context(ros_graph.run_process(command, output))

    def start_in_process(self, **parameters):
        """Return an active node that runs on threads of this process, with its real executor."""
        overrides = [Parameter(name, value=value) for name, value in parameters.items()]
        node = EnhanceNode(namespace=self.namespace, parameter_overrides=overrides)
        self.callback(node.destroy_node)
        node.trigger_configure()
        node.trigger_activate()
        workers, stop = self.enter_context(ThreadPoolExecutor(3)), threading.Event()
        self.callback(workers.submit(spin_node, node, stop.is_set, workers).result)
        self.callback(stop.set)
        return node

    def read_log(self):
        return self.log_path.read_text()

    def wait_until(self, condition, timeout_s=120):
        assert ros_graph.spin_until(self.executor, condition, timeout_s), self.read_log()

    def spin_for(self, duration_s):
        ros_graph.spin_until(self.executor, lambda: False, duration_s)

    def create_publisher(self, topic="image_raw", type_name=IMAGE_TYPE, qos=10):
        publisher = self.node.create_publisher(get_message_class(type_name), topic, qos)
        self.endpoints.callback(self.node.destroy_publisher, publisher)
        self.wait_until(publisher.get_subscription_count)
        return publisher

    def subscribe(self, topic, qos=20, type_name=None):
        """Return the list to which the messages of `topic` are appended."""
        type_name = type_name or OUTPUT_TOPIC_TYPES[topic[topic.index("enhanced") :]]
        received, message_class = [], get_message_class(type_name)
        subscription = self.node.create_subscription(message_class, topic, received.append, qos)
        self.endpoints.callback(self.node.destroy_subscription, subscription)
        self.wait_until(subscription.get_publisher_count)
        return received

    def set_header(self, message, stamp_ns=None):
        stamp_ns = stamp_ns or next(self._stamps_s) * 10**9 + 123456789
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
        message.header.frame_id = "bow camera"
        return message

    def build_image(self, rgb, encoding="rgb8", stamp_ns=None, **layout):
        fields = vars(encode_image_fields(rgb, encoding, **layout))
        return self.set_header(build_message(IMAGE_TYPE, **fields), stamp_ns)

    def publish_and_wait(self, camera, message, *received_lists):
        """Return the output for `message` from each list. Retry, as discovery may be incomplete."""

        def get_outputs():
            return [find_output(received, message) for received in received_lists]

        for _ in range(20):
            camera.publish(message)
            if ros_graph.spin_until(self.executor, lambda: None not in get_outputs(), 2):
                return get_outputs()
        raise AssertionError(self.read_log())

    def publish_once(self, camera, message, received):
        """Return the output for `message`, which is published exactly once."""
        camera.publish(message)
        self.wait_until(lambda: find_output(received, message), 30)
        return find_output(received, message)

    def complete_discovery(self, camera, rgb, received):
        """Return once frames reach `received` and no retry is in flight. Clear `received`."""
        self.publish_and_wait(camera, self.build_image(rgb), received)
        self.publish_once(camera, self.build_image(rgb), received)
        received.clear()

    def send_request(self, service_type, name, request):
        client = self.node.create_client(service_type, f"enhance_node/{name}")
        self.endpoints.callback(self.node.destroy_client, client)
        self.wait_until(client.service_is_ready)
        if not self._is_discovered:
            self._wait_for_discovery()
        return client.call_async(request)

    def _wait_for_discovery(self):
        """Repeat a harmless request. A server drops its response to an undiscovered client."""
        client = self.node.create_client(GetState, "enhance_node/get_state")
        futures = []
        while not ros_graph.spin_until(
            self.executor, lambda: any(future.done() for future in futures), 2 * bool(futures)
        ):
            assert len(futures) < 60, self.read_log()
            self.wait_until(client.service_is_ready)
            futures.append(client.call_async(GetState.Request()))
        self.node.destroy_client(client)
        self._is_discovered = True

    def wait_for_response(self, future):
        self.wait_until(future.done)
        return future.result()

    def call_service(self, service_type, name, request):
        return self.wait_for_response(self.send_request(service_type, name, request))

    def request_parameter(self, name, value):
        """Request that parameter `name` be set to `value`, and return the future."""
        self._modified_parameters.add(name)
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        request = SetParameters.Request(parameters=parameters)
        return self.send_request(SetParameters, "set_parameters", request)

    def set_parameter(self, name, value):
        return self.wait_for_response(self.request_parameter(name, value)).results[0]

    def get_parameters(self, *names):
        request = GetParameters.Request(names=names)
        values = self.call_service(GetParameters, "get_parameters", request).values
        return list(map(parameter_value_to_python, values))

    def get_state(self):
        return self.call_service(GetState, "get_state", GetState.Request()).current_state.label

    def change_state(self, transition_label):
        request = ChangeState.Request()
        request.transition.label = transition_label
        return self.call_service(ChangeState, "change_state", request).success

    def wait_for_status(self, condition=lambda status: True):
        """Return the next diagnostic status that satisfies `condition`, and its values by key."""
        self._statuses.clear()
        self.wait_until(lambda: any(map(condition, self._statuses)), 30)
        status = next(filter(condition, self._statuses))
        return status, {pair.key: pair.value for pair in status.values}

    def reset(self):
        """Restore the default parameters, and destroy the endpoints."""
        for name in self._modified_parameters - {"cameras"}:
            self.set_parameter(name, getattr(NodeOptions, name))
        self._modified_parameters.clear()
        self.endpoints.close()
