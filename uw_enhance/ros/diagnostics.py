"""One camera's frame statistics and recent issues, for `/diagnostics`."""

import math
import time
from collections import Counter, deque

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from uw_enhance.enhancer import Enhancer
from uw_enhance.ros.dds import describe_transport_fix
from uw_enhance.ros.subscription import AdaptiveSubscription, MessageInfo

_WINDOW_S = 3.0  # rates, latencies and issues cover this interval before each status


def describe_timeout(subscription: AdaptiveSubscription) -> str:
    """Return the message, with the likely cause, for a `subscription` that receives no frames."""
    text = f"no frames received on {subscription.topic}"
    if subscription.missing_type:
        package = subscription.missing_type.partition("/")[0]
        return f"{text}: the camera publishes {subscription.missing_type}, so install {package}"
    if not subscription.publisher_count:
        return f"{text}, which has no publisher"
    text += ": check that its driver is streaming"
    if not subscription.is_reliable:
        text += f". If it is, the frames are lost in transport: {describe_transport_fix()}"
    return text


class CameraDiagnostics:
    """Accumulates the events of one camera.

    Attributes:
        counts: The number of frames `received`, `published`, `dropped` by the node, `skipped` until
            a keyframe and `missed` (gaps in the sequence numbers), and of issues of each kind.
        received_times_s: The monotonic arrival times of recent frames.
        new_warnings: The warnings of the latest status that the previous status did not have.
    """

    def __init__(self) -> None:
        self._start_s = time.monotonic()
        self.counts: Counter[str] = Counter()
        self.received_times_s: deque[float] = deque(maxlen=4096)
        self._latencies_s: deque[tuple[float, float]] = deque(maxlen=4096)  # time, latency
        self._issues: dict[str, tuple[float, bytes, str]] = {}  # kind -> time, level, text
        self._last_sequence: int | None = None
        self._last_lost_count = 0
        self._keyframe_wait_start_s = math.inf
        self._warning_kinds: set[str] = set()
        self.new_warnings: list[str] = []

    def record_received(self, metadata: MessageInfo, publisher_count: int = 1) -> bool:
        """Count a message with rclpy's `metadata`, on a topic with `publisher_count` publishers.

        Return False if messages are known to be missing before it.
        """
        self.received_times_s.append(time.monotonic())
        self.counts["received"] += 1
        # The sequence numbers of several publishers interleave, so their gaps are meaningless.
        sequence = metadata.get("publication_sequence_number") if publisher_count <= 1 else None
        previous, self._last_sequence = self._last_sequence, sequence
        previous_lost_count, self._last_lost_count = self._last_lost_count, self.counts["lost"]
        if not (sequence and previous):
            return previous_lost_count == self._last_lost_count
        self.counts["missed"] += max(0, sequence - previous - 1)
        return bool(sequence == previous + 1)

    def record_keyframe_wait(self, is_waiting: bool) -> None:
        """Record whether the latest message was a video packet that was skipped."""
        now_s = time.monotonic()
        start_s = min(self._keyframe_wait_start_s, now_s) if is_waiting else math.inf
        self._keyframe_wait_start_s = start_s
        if is_waiting:
            self.counts["skipped"] += 1
        if now_s - start_s > _WINDOW_S:
            text = "waiting for a video keyframe: set the camera's keyframe interval to about 1 s"
            self.record_issue("keyframe", DiagnosticStatus.WARN, text)

    def record_published(self, latency_s: float) -> None:
        """Count a frame that was published `latency_s` seconds after its arrival."""
        self._latencies_s.append((time.monotonic(), latency_s))
        self.counts["published"] += 1

    def record_lost(self, count: int) -> None:
        """Count `count` frames that the middleware reports as lost in transport."""
        text = f"frames are lost in transport: {describe_transport_fix()}"
        self.record_issue("lost", DiagnosticStatus.WARN, text, count)

    def record_issue(self, kind: str, level: bytes, text: str, count: int = 1) -> None:
        """Count `count` issues of `kind`, and report `text` at `DiagnosticStatus` level `level`."""
        self.counts[kind] += count
        self._issues[kind] = time.monotonic(), level, text

    def build_status(self, images: AdaptiveSubscription, enhancer: Enhancer) -> DiagnosticStatus:
        """Return the status of the camera that `images` receives and `enhancer` processes."""
        now_s = time.monotonic()
        since_s, span_s = now_s - _WINDOW_S, max(1e-3, min(_WINDOW_S, now_s - self._start_s))
        active = {kind: issue[1:] for kind, issue in self._issues.items() if issue[0] > since_s}
        received_count = sum(time_s > since_s for time_s in self.received_times_s)
        if not received_count and self._start_s < since_s:
            text = describe_timeout(images)
            active[text] = DiagnosticStatus.WARN, text
        kinds = {kind for kind, (level, _) in active.items() if level == DiagnosticStatus.WARN}
        self.new_warnings = [active[kind][1] for kind in sorted(kinds - self._warning_kinds)]
        self._warning_kinds, issues = kinds, list(active.values())
        if reason := enhancer.fallback_reason:  # the library has logged it
            issues.append((DiagnosticStatus.WARN, f"using the CPU instead of the GPU: {reason}"))
        issues.sort(reverse=True)
        latencies_s = [latency_s for time_s, latency_s in self._latencies_s if time_s > since_s]
        overwritten_count = max(0, self.counts["missed"] - self.counts["lost"])
        values = {
            "rate_in_hz": f"{received_count / span_s:.1f}",
            "rate_out_hz": f"{len(latencies_s) / span_s:.1f}",
            "frames_received": self.counts["received"],
            "frames_published": self.counts["published"],
            "frames_dropped": self.counts["dropped"] + overwritten_count,
            "frames_lost_in_transport": self.counts["lost"],
            "frames_malformed": self.counts["malformed"],
            "frames_awaiting_keyframe": self.counts["skipped"],
            "inference_failures": self.counts["failed"],
            **{
                f"latency_p{rank}_ms": f"{1e3 * np.percentile(latencies_s or math.nan, rank):.1f}"
                for rank in (50, 95, 99)
            },
            "device": enhancer.device,
            "device_fallback_reason": reason or "",
            "model": enhancer.weights.name,
            "weights_hash": enhancer.weights.hash,
            "input": f"{images.topic} ({images.reliability_text})",
        }
        return DiagnosticStatus(
            level=issues[0][0] if issues else DiagnosticStatus.OK,
            message="; ".join(text for _, text in issues) or "OK",
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
