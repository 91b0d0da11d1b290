"""Optical flow between working-size frames, and their division into segments between key frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from unveil.reflection.warping import warp_image

MAX_INTERVAL_SECONDS = 0.4
MAX_INTERVAL_FRAMES = 60  # Bounds the memory at high frame rates.
# Pairs of a frame count and a displacement, as a fraction of the short side. Reaching both selects
# a key frame. The counts bound the network's share of the run time.
DISPLACEMENT_LIMITS = ((8, 0.1), (3, 0.2))
CUT_THRESHOLD = 0.4  # Of the motion-compensated difference, relative to the frames' contrast.

_MIN_CONTRAST = 0.02  # Keeps the noise in a featureless frame from counting as a cut.
_MIN_FLOW_SIDE = 32  # DIS needs room for its patches.


@dataclass
class Segment:
    """The frames from one key frame to the next, both included. Consecutive segments share a frame.

    A flow is H×W×2: the x and y displacement in pixels from each pixel to its match in the other frame.
    """

    times: list[float]  # In seconds.
    frames: list[np.ndarray]
    forward_flows: list[np.ndarray] = field(default_factory=list)  # From frame i to frame i + 1.
    backward_flows: list[np.ndarray] = field(default_factory=list)  # From frame i + 1 to frame i.
    is_cut: bool = False  # If so, it has two unrelated frames and no flows.

    def release_intermediate_frames(self) -> None:
        """Free everything but the last frame and the times."""
        del self.frames[:-1], self.forward_flows[:], self.backward_flows[:]


def split_segments(samples: Iterable[tuple[float, np.ndarray]]) -> Iterator[Segment]:
    """Group timed Y′CbCr frames into segments. The first segment has only the first frame."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)  # The preset stops at a quarter of the size, which leaves more flicker.
    estimator.setVariationalRefinementIterations(2)  # This and the stride are faster, at equal scores.
    estimator.setPatchStride(6)
    segment: Segment | None = None
    displacement = 0.0
    for time, frame in samples:
        if segment is None:
            yield Segment([time], [frame], is_cut=True)
            segment = Segment([time], [frame])
            continue
        previous_time, previous = segment.times[-1], segment.frames[-1]
        forward, backward = _estimate_flows(estimator, previous, frame)
        if _is_cut(warp_image(previous, backward), frame):
            if segment.forward_flows:
                yield segment
            yield Segment([previous_time, time], [previous, frame], is_cut=True)
        else:
            segment.times.append(time)
            segment.frames.append(frame)
            segment.forward_flows.append(forward)
            segment.backward_flows.append(backward)
            displacement += float(np.hypot(*np.abs(forward[::8, ::8]).mean(axis=(0, 1))))
            interval = len(segment.forward_flows)
            fraction = displacement / min(frame.shape[:2])
            has_moved = any(interval >= count and fraction > limit for count, limit in DISPLACEMENT_LIMITS)
            # The tolerance absorbs the rounding of timestamps.
            is_due = time - segment.times[0] > MAX_INTERVAL_SECONDS - 0.005 or interval == MAX_INTERVAL_FRAMES
            if not (has_moved or is_due):
                continue
            yield segment
        segment, displacement = Segment([time], [frame]), 0.0
    if segment and segment.forward_flows:
        yield segment


def accumulate_flows(flows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Given each frame's flow to the preceding frame in a chain, yield its flow to the chain's origin."""
    total = None
    for flow in flows:
        total = flow if total is None else flow + warp_image(total, flow)
        yield total


def _estimate_flows(estimator: cv2.DISOpticalFlow, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Return the flow from `first` to `second`, and the reverse one."""
    if min(first.shape[:2]) < _MIN_FLOW_SIDE:
        return [np.zeros((*first.shape[:2], 2), np.float32)] * 2
    lumas = [cv2.convertScaleAbs(cv2.extractChannel(frame, 0), alpha=255) for frame in (first, second)]
    forward = estimator.calc(lumas[0], lumas[1], None)  # type: ignore[call-overload]
    return [forward, -warp_image(forward, -forward)]  # Inverting is far cheaper than a second estimate.


def _is_cut(warped: np.ndarray, frame: np.ndarray) -> bool:
    first, second = warped[::4, ::4].reshape(-1, 3), frame[::4, ::4].reshape(-1, 3)
    contrast = sum(np.abs(values - values.mean(axis=0)).mean() for values in (first, second)) / 2
    return bool(np.abs(first - second).mean() > CUT_THRESHOLD * max(contrast, _MIN_CONTRAST))
