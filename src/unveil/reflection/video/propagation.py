"""Temporal filtering of the network's output on key frames, and its interpolation to the other frames.

A "change" is what to add to a working-size frame to clean it, or None where the network's gate is closed.
Each stage is a generator with one key frame of lookahead, so memory does not depend on the video's length.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import cv2
import numpy as np

from unveil.reflection.video.motion import MAX_INTERVAL_SECONDS, Segment, accumulate_flows, split_segments
from unveil.reflection.warping import warp_image

# Chosen on the tuning sequences of benchmarks/video.py. Lengths are in working-size pixels.
NEIGHBOUR_WEIGHT = 0.8  # Of each adjacent key frame, relative to the key frame's own change.
RESIDUAL_SIGMA = 1.0
AMPLITUDE_SIGMA = 12.0
RESIDUAL_RATIO = 3.0  # Half of a residual is removed at this multiple of the change's standard deviation.
OCCLUSION_ERROR = 0.03  # The motion-compensated difference at which a key frame's weight halves.

_MIN_CHANGE = 1e-3  # Below this everywhere, the gate is closed.
_MAX_NEIGHBOUR_SECONDS = (
    2 * MAX_INTERVAL_SECONDS
)  # Frames further apart, as in a slide show, are independent.
_BORDER_SIGMA = 6.0
_MIN_WEIGHT = 0.02  # Applies where no key frame covers a pixel.
_MEAN_OF_CHANNELS = np.full((1, 3), 1 / 3, np.float32)


@dataclass
class _KeyFrame:
    segment: Segment  # Ends with this frame.
    change: np.ndarray | None

    @property
    def values(self) -> np.ndarray:
        return self.segment.frames[-1]

    @property
    def follows_previous(self) -> bool:
        times = self.segment.times
        return not self.segment.is_cut and times[-1] - times[0] <= _MAX_NEIGHBOUR_SECONDS


def estimate_changes(
    samples: Iterable[tuple[float, np.ndarray]], predict_change: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each frame and its change. `samples` holds the time in seconds and H×W×3 values of each."""

    def create_key_frame(segment: Segment) -> _KeyFrame:
        change = predict_change(segment.frames[-1])
        return _KeyFrame(segment, change if np.abs(change).max() > _MIN_CHANGE else None)

    previous = None
    for key in _smooth_key_frames(_debounce_gate(map(create_key_frame, split_segments(samples)))):
        if previous and len(key.segment.frames) > 2:
            yield from zip(key.segment.frames[1:-1], _interpolate_changes(previous, key), strict=True)
        yield key.values, key.change
        key.segment.release_intermediate_frames()
        previous = key


def _pair_with_next(keys: Iterable[_KeyFrame]) -> Iterator[tuple[_KeyFrame, _KeyFrame | None]]:
    """Yield each key frame with the next one of the same shot, if any."""
    for key, following in pairwise(chain(keys, [None])):
        assert key is not None
        yield key, following if following and following.follows_previous else None


def _debounce_gate(keys: Iterable[_KeyFrame]) -> Iterator[_KeyFrame]:
    """Within a shot, let the gate open or close only if two consecutive key frames agree."""
    previous = None
    for key, following in _pair_with_next(keys):
        if previous and key.follows_previous:
            was_closed = previous.change is None
            is_confirmed = following is not None and (following.change is None) != was_closed
            if (key.change is None) != was_closed and not is_confirmed:
                flow = list(accumulate_flows(key.segment.backward_flows))[-1]
                key = replace(
                    key, change=None if was_closed else _transfer_change(previous, key.values, flow)[0]
                )
        yield key
        previous = key


def _smooth_key_frames(keys: Iterable[_KeyFrame]) -> Iterator[_KeyFrame]:
    """Average each key frame's change with those of its neighbours, which removes pumping."""
    previous = None
    for key, following in _pair_with_next(keys):
        neighbours = [(previous, key.segment.backward_flows)] if previous and key.follows_previous else []
        neighbours += [(following, following.segment.forward_flows[::-1])] if following else []
        previous = key
        if key.change is None or not neighbours:
            yield key
            continue
        total, total_weight = key.change, np.ones_like(key.change)
        for neighbour, flows in neighbours:
            change, weight = _transfer_change(neighbour, key.values, list(accumulate_flows(flows))[-1])
            weight = NEIGHBOUR_WEIGHT * weight[..., None]
            total, total_weight = total + weight * change, total_weight + weight
        yield replace(key, change=total / total_weight)


def _interpolate_changes(first: _KeyFrame, last: _KeyFrame) -> Iterator[np.ndarray | None]:
    """Yield the changes of the frames strictly between two key frames."""
    segment = last.segment
    frames = segment.frames[1:-1]
    if first.change is None and last.change is None:
        yield from [None] * len(frames)
        return
    flows_to_first = accumulate_flows(segment.backward_flows[:-1])
    flows_to_last = reversed(list(accumulate_flows(segment.forward_flows[:0:-1])))
    for index, (values, to_first, to_last) in enumerate(
        zip(frames, flows_to_first, flows_to_last, strict=True)
    ):
        fraction = (index + 1) / (len(frames) + 1)
        first_change, first_weight = _transfer_change(first, values, to_first)
        last_change, last_weight = _transfer_change(last, values, to_last)
        yield cv2.blendLinear(
            first_change, last_change, (1 - fraction) * first_weight, fraction * last_weight
        )


def _transfer_change(key: _KeyFrame, values: np.ndarray, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the change of `key` as it applies to the frame `values`, and its H×W confidence.

    The flow follows the dominant layer, so a reflection that moves differently leaves a residual between the
    aligned frames. A Wiener gain attributes the residual to the reflection as far as the removed light can
    explain it. A larger one is an occlusion or a flow error, and is not copied.
    """
    coverage = warp_image(np.ones(flow.shape[:2], np.float32), flow, cv2.BORDER_CONSTANT)
    soft_coverage = _blur_map(coverage, _BORDER_SIGMA)
    confidence: np.ndarray = (soft_coverage**2) ** 2 + _MIN_WEIGHT
    if key.change is None:
        return np.zeros_like(values), confidence
    # Outside the key frame, fade to the mean change. Its replicated border would leave streaks.
    mean = np.array(cv2.mean(key.change))
    fade: np.ndarray = np.minimum(2 * soft_coverage, 1)
    deviation: np.ndarray = cv2.subtract(warp_image(key.change, flow), mean)
    deviation *= cv2.merge([fade] * 3)
    change: np.ndarray = cv2.add(deviation, mean)
    residual: np.ndarray = warp_image(key.values, flow, interpolation=cv2.INTER_CUBIC) - values
    # A uniform difference is a change of exposure or lighting, which must be preserved.
    is_covered: np.ndarray = coverage > 0.99
    uniform_difference = cv2.mean(residual, is_covered)
    residual = cv2.subtract(residual, np.array(uniform_difference))
    residual = _blur_map(residual * cv2.merge([coverage] * 3), RESIDUAL_SIGMA)
    residual_power = _blur_map(cv2.transform(residual**2, _MEAN_OF_CHANNELS), RESIDUAL_SIGMA)
    # A uniform veil causes no residual when it moves, so only the change's local variance counts.
    luma = cv2.extractChannel(change, 0)
    variance = _blur_map(np.square(luma - _blur_map(luma, AMPLITUDE_SIGMA)), AMPLITUDE_SIGMA)
    gain = variance / (variance + residual_power / RESIDUAL_RATIO**2 + 1e-12)
    return change + residual * cv2.merge([gain] * 3), confidence / (1 + residual_power / OCCLUSION_ERROR**2)


def _blur_map(array: np.ndarray, sigma: float) -> np.ndarray:
    side = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(array, (side, side), sigma)
