"""A subscription that matches the topic, the type and the QoS of its current publishers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from uw_enhance.camera.output_messages import RosMessage
from uw_enhance.media import topics
from uw_enhance.ros.messages import get_message_class, is_type_available

type MessageInfo = dict[str, Any]  # rclpy's metadata of a received message
type Received = tuple[RosMessage, MessageInfo]

# Raw frames are large. Other topics may carry video, of which no packet must be overwritten.
_RAW_QUEUE_DEPTH, _QUEUE_DEPTH = 8, 64


class _Endpoint(NamedTuple):
    topic: str
    type_name: str
    is_reliable: bool = True
    is_latched: bool = False


def list_image_candidates(topic: str, transport: str = "auto") -> list[tuple[str, str]]:
    """Return the topics and types that may carry the camera `topic`, in order of preference.

    `transport` is `auto` or a key of `TRANSPORT_TYPES`. `topic` itself may have any image type.
    """
    return [
        (name, type_name)
        for key, type_name in topics.TRANSPORT_TYPES.items()
        if transport in (key, "auto")
        for name in ([topic] if key == "raw" else [f"{topic}/{key}", topic])
    ]


class AdaptiveSubscription:
    """Subscribes to the first candidate topic that has a publisher. Call `match_qos` periodically.

    Best effort loses large frames unless the publisher has a DDS profile, so the subscription is
    reliable if every publisher is.

    Args:
        node: The node that owns the subscription.
        candidates: Pairs of an absolute topic name and a type name, in order of preference.
        on_messages: Called with all queued messages and their metadata, oldest first.
        on_lost: Called with the number of messages that were lost in transport.

    Attributes:
        publisher_count: The number of publishers at the last call of `match_qos`.
        missing_type: The type of a published candidate whose package is not installed, if any.
    """

    def __init__(
        self,
        node: Node,
        candidates: Sequence[tuple[str, str]],
        on_messages: Callable[[list[Received]], None],
        on_lost: Callable[[int], None] = lambda count: None,
    ) -> None:
        self._node, self._candidates, self._on_messages = node, candidates, on_messages
        self._group = MutuallyExclusiveCallbackGroup()
        self._events = SubscriptionEventCallbacks(
            message_lost=lambda event: on_lost(event.total_count_change),
            use_default_callbacks=False,  # they would warn of a mismatch that `match_qos` fixes
        )
        self._subscription: Subscription | None = None
        self._endpoint = _Endpoint(*candidates[0])
        self.publisher_count = 0
        self.missing_type: str | None = None
        self.match_qos()

    @property
    def topic(self) -> str:
        """The name of the subscribed topic."""
        return self._endpoint.topic

    @property
    def is_reliable(self) -> bool:
        """Whether the subscription is reliable, as opposed to best effort."""
        return self._endpoint.is_reliable

    @property
    def reliability_text(self) -> str:
        """`reliable` or `best effort`."""
        return "reliable" if self.is_reliable else "best effort"

    def match_qos(self) -> None:
        """Subscribe again if the preferred topic, or the QoS of its publishers, has changed."""
        required, publisher_count, missing_type = self._endpoint, 0, None
        for topic, type_name in self._candidates:
            publishers = self._node.get_publishers_info_by_topic(topic)
            offers = [info.qos_profile for info in publishers if info.topic_type == type_name]
            if offers and not is_type_available(type_name):
                missing_type = type_name
            elif offers:
                is_reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers)
                is_latched = type_name == topics.CAMERA_INFO_TYPE and all(
                    qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers
                )
                required = _Endpoint(topic, type_name, is_reliable, is_latched)
                publisher_count = len(offers)
                break
        self.publisher_count, self.missing_type = publisher_count, missing_type
        if required != self._endpoint or self._subscription is None:
            self.close()
            self._endpoint = required
            self._subscribe()

    def take_queued(self) -> list[Received]:
        """Return the messages that have arrived, and for which no callback has started."""
        received: list[Received] = []
        if subscription := self._subscription:
            with subscription.handle:
                while len(received) < _QUEUE_DEPTH and (
                    item := subscription.handle.take_message(subscription.msg_type, False)
                ):
                    received.append(item)
        return received

    def close(self) -> None:
        """Destroy the subscription."""
        subscription, self._subscription = self._subscription, None
        if subscription is not None:
            self._node.destroy_subscription(subscription)

    def _on_message(self, message: RosMessage, metadata: MessageInfo) -> None:
        self._on_messages([(message, metadata), *self.take_queued()])

    def _subscribe(self) -> None:
        topic, type_name, is_reliable, is_latched = self._endpoint
        qos = QoSProfile(depth=_RAW_QUEUE_DEPTH if type_name == topics.IMAGE_TYPE else _QUEUE_DEPTH)
        if not is_reliable:
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        if is_latched:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        arguments = get_message_class(type_name), topic, self._on_message, qos
        try:
            self._subscription = self._node.create_subscription(
                *arguments, callback_group=self._group, event_callbacks=self._events
            )
        except rclpy_implementation.RCLError as error:
            # The executor still holds a subscription with another type. `match_qos` will retry.
            if "incompatible type" not in str(error):
                raise
