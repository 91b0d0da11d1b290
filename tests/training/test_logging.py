"""TensorBoard events, and the clock of a budget in minutes."""

import csv
import itertools

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unveil.training.budget import Budget


def read_curves(directory):
    return list(csv.DictReader((directory / "curves.csv").read_text().splitlines()))


def test_tensorboard_events_match_curves(make_job, tmp_path):
    make_job().train(tmp_path)
    events, rows = EventAccumulator(str(tmp_path / "tensorboard")).Reload(), read_curves(tmp_path)
    assert rows
    for row in rows:
        stage, step = row.pop("stage"), int(row.pop("step"))
        for name, value in row.items():
            logged = {event.step: event.value for event in events.Scalars(f"{stage}/{name}")}
            assert logged[step] == pytest.approx(float(value), rel=1e-5)
        assert f"{stage}/samples" in events.Tags()["images"]


def test_cpu_clock_counts_process_time(make_job, tmp_path, monkeypatch):
    monkeypatch.setattr("time.process_time", itertools.count().__next__)  # One second for each step.
    make_job(clock="cpu").train(tmp_path, budget=Budget(minutes=0.1))
    rows = read_curves(tmp_path)
    assert rows and all(float(row["seconds"]) == int(row["step"]) for row in rows)
