"""Two stages of a tiny noisy regression. As a script, it trains them on two processes."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from unveil.training.budget import Budget
from unveil.training.config import StageConfig, TrainerConfig
from unveil.training.run_directory import TrainingRun
from unveil.training.stage import Stage, ValidationResult


class ToyJob:
    def __init__(self, seed=0, noise=0.1, fail_at=None, selection_metrics=(), **trainer):
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 1))
        defaults = {
            "batch": 4,
            "cpu_batch": 2,
            "checkpoint_seconds": 0,
            "validate_every": 4,
            "accelerator": "cpu",
        }
        self.config = TrainerConfig(seed=seed, precision="32-true", **defaults | trainer)
        self.noise, self.fail_at, self.selection_metrics, self.batches = (
            noise,
            fail_at,
            list(selection_metrics),
            [],
        )

    def sample_example(self, rng):
        return rng.normal(size=16).astype(np.float32)

    def compute_losses(self, batch):
        if len(self.batches) == self.fail_at:
            raise InterruptedError
        self.batches.append(batch)
        noisy = batch + self.noise * torch.randn_like(batch)
        return {"error": (self.model(noisy) - batch[:, :1]).square().mean()}

    def validate(self):
        return ValidationResult(
            {"score": 0.0},
            self.selection_metrics.pop(0) if self.selection_metrics else None,
            np.zeros((8, 8, 3), "f"),
        )

    def train(self, directory, budget=None, devices=1, **stage_options):
        # Loader workers import this script, and do not need Lightning.
        from unveil.training.trainer import train_stages

        schedule = StageConfig(1, "muon", 0.02, warmup_fraction=0.2, decay_fraction=0.5)
        modules = {"first": self.model[1:2], "second": self.model[1:]}
        stages = [
            Stage(n, schedule, p, self.sample_example, self.compute_losses, self.validate, **stage_options)
            for n, p in modules.items()
        ]
        settings = {"seed": self.config.seed}
        train_stages(
            self.model,
            stages,
            TrainingRun(directory),
            settings,
            self.config,
            budget or Budget(16),
            devices,
            "0.",
        )
        return self

    def flatten_weights(self):
        return nn.utils.parameters_to_vector(self.model.parameters()).detach()


def sample_normal(rng):
    return rng.normal(size=16).astype(np.float32)


def sample_invalid(rng):
    raise ValueError("invalid example")


def train_with_workers(directory, sample_example):
    """Send SIGTERM to the whole process group in the middle of the third step."""
    job = ToyJob(workers=2, cpu_batch=1, checkpoint_seconds=1000)
    compute_losses = job.compute_losses

    def signal_and_compute_losses(batch):
        if len(job.batches) == 8:
            os.killpg(0, signal.SIGTERM)
            time.sleep(0.5)
        return compute_losses(batch)

    job.sample_example, job.compute_losses = sample_example, signal_and_compute_losses
    job.train(directory)


if __name__ == "__main__" and "--workers" in sys.argv:
    train_with_workers(Path(sys.argv[1]), sample_invalid if "--invalid" in sys.argv else sample_normal)
elif __name__ == "__main__":
    directory = Path(sys.argv[1])
    job = ToyJob(noise=0)
    if "--signal" in sys.argv and os.environ.get("LOCAL_RANK") == "1":
        job.sample_example = lambda rng: (
            (len(job.batches) == 2 and signal.raise_signal(signal.SIGTERM)) or np.ones(16, "f")
        )
    job.train(directory / "run", devices=2)
    np.savez(
        directory / f"rank{torch.distributed.get_rank()}",
        weights=job.flatten_weights(),
        batches=torch.cat(job.batches),
    )
    torch.distributed.barrier()
