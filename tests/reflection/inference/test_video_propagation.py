from itertools import count, cycle, islice

import cv2
import numpy as np
import pytest

from unveil.reflection.video.propagation import estimate_changes


def create_texture(seed):
    noise = np.random.default_rng(seed).random((12, 60), np.float32)
    return np.dstack([cv2.resize(0.2 + 0.6 * noise, (320, 64), interpolation=cv2.INTER_CUBIC)] * 3)


def create_pan(frame_count, speed=0, seed=0):
    texture = create_texture(seed)
    return [texture[:, speed * index :][:, :96].copy() for index in range(frame_count)]


def compute_changes(frames, predict_change):
    samples = ((index / 30, frame) for index, frame in enumerate(frames))
    return [change for _, change in estimate_changes(samples, predict_change)]


def create_predictor(levels):
    levels = iter(levels)
    return lambda values: np.full_like(values, next(levels))


def test_change_follows_the_motion_between_key_frames():
    frames, key_frames = create_pan(25, speed=1), []
    changes = compute_changes(frames, lambda values: key_frames.append(values) or -0.3 * values)
    assert 3 <= len(key_frames) <= 5
    errors = np.abs(np.stack(changes) + 0.3 * np.stack(frames))
    assert errors.mean(axis=(1, 2, 3)).max() < 0.004


def test_faster_motion_selects_more_key_frames():
    counters = count(1), count(1)
    for speed, counter in zip((0, 1), counters, strict=True):
        compute_changes(create_pan(49, speed), create_predictor(counter))
    assert [next(counter) - 1 for counter in counters] == [5, 7]


def test_alternating_predictions_do_not_pump():
    levels = np.mean(compute_changes(create_pan(73), create_predictor(cycle([-0.05, -0.15]))), axis=(1, 2, 3))
    assert np.ptp(levels) < 0.03 and np.abs(np.diff(levels)).max() < 0.003


def test_gate_ignores_a_single_key_frame():
    frames = create_pan(49)
    assert compute_changes(frames, create_predictor([0, 0, -0.1, 0, 0])) == [None] * 49
    changes = compute_changes(frames, create_predictor([-0.1, -0.1, 0, -0.1, 0]))
    assert np.abs(np.stack(changes) + 0.1).max() < 0.001


def test_gate_opens_gradually():
    changes = compute_changes(create_pan(49), create_predictor([0, 0, -0.1, -0.1, -0.1]))
    levels = [0 if change is None else change.mean() for change in changes]
    assert levels[12] == 0 and levels[-1] == pytest.approx(-0.1) and np.abs(np.diff(levels)).max() < 0.01


def test_change_does_not_cross_a_cut():
    frames = create_pan(6) + create_pan(6, seed=1)
    changes = compute_changes(frames, create_predictor([-0.1, -0.1, 0, 0]))
    assert np.abs(np.stack(changes[:6]) + 0.1).max() < 0.001 and changes[6:] == [None] * 6


def test_object_between_key_frames_leaves_no_ghost():
    frames = create_pan(13)
    frames[6][20:36, 40:56] = 1
    changes = compute_changes(frames, create_predictor([-0.03, -0.03]))
    assert np.abs(np.stack(changes) + 0.03).max() < 0.025


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 300, 3), (32, 32, 3)])
@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_every_frame_gets_a_change(shape, frame_count):
    changes = compute_changes(
        [np.full(shape, 0.5, np.float32)] * frame_count, create_predictor(cycle([-0.1]))
    )
    assert np.stack(changes) == pytest.approx(np.full((frame_count, *shape), -0.1), abs=1e-3)


def test_lookahead_is_bounded():
    (frame,), indices = create_pan(1), count()
    changes = estimate_changes(((index / 30, frame) for index in indices), create_predictor(cycle([-0.1])))
    assert len(list(islice(changes, 30))) == 30 and next(indices) <= 30 + 3 * 12
