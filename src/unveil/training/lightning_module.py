"""One stage as a Lightning module: its steps, schedule, validation and checkpoints."""

import logging
import math
import signal
import threading
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn
from torch.utils.data import DataLoader

from unveil.files.errors import TrainingError
from unveil.images.srgb_io import write_srgb
from unveil.training.budget import Budget
from unveil.training.checkpoints import save_tree
from unveil.training.config import TrainerConfig
from unveil.training.ema import ExponentialMovingAverage
from unveil.training.loader import DataEchoBuffer, Shard, create_loader
from unveil.training.optimizers import build_optimizer, match_learning_rate_scales
from unveil.training.run_directory import TrainingRun
from unveil.training.stage import Stage

logger = logging.getLogger(__name__)

LOG_INTERVAL_STEPS = 50  # Losses are averaged over this many steps for each row of the curves.
STOPPED_MESSAGE = "stopped by a signal; repeat the command to resume"


@dataclass
class TrainingState:
    """The progress of a run, stored in each checkpoint under "record"."""

    stage: str
    step: int = 0
    seconds: float = 0.0
    finished: bool = False
    best_selection_metric: float | None = None
    curves: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class TrainingContext:
    """The objects shared by all stages of a run."""

    model: nn.Module
    run: TrainingRun
    config: TrainerConfig
    frozen_keys: frozenset[str]  # State dict keys that checkpoints omit.
    last_stage: str

    def get_weights(self) -> dict[str, Tensor]:
        return {key: value for key, value in self.model.state_dict().items() if key not in self.frozen_keys}


class StageModule(LightningModule):
    def __init__(
        self, context: TrainingContext, stage: Stage, budget: Budget, shard: Shard, state: TrainingState
    ) -> None:
        super().__init__()
        self.context, self.stage, self.budget, self.shard, self.state = context, stage, budget, shard, state
        self.config, self.strict_loading = context.config, False
        self.model = context.model.requires_grad_(False).train()
        self.trainable_parameters: list[Tensor] = [
            p for module in stage.trainable_modules for p in module.requires_grad_(True).parameters()
        ]
        self.ema = ExponentialMovingAverage(self.trainable_parameters, context.config.ema_decay)
        function = stage.compute_losses
        self.compute_losses = torch.compile(function, dynamic=False) if stage.config.compile else function
        self.compiling = stage.config.compile
        self.echo_buffer = DataEchoBuffer(context.config.reuse)
        self.loss_history: dict[str, list[Tensor]] = defaultdict(list)  # Floats would sync the GPU.
        self.total_loss: Tensor | float = 0.0
        self.learning_rate = self.last_step_time = self.last_checkpoint_time = 0.0
        self.got_sigterm = False
        self.read_clock = time.process_time if context.config.clock == "cpu" else time.monotonic

    @property
    def progress(self) -> float:
        return self.budget.get_progress(self.state.step, self.state.seconds)

    @property
    def tensorboard(self) -> TensorBoardLogger:
        return cast(TensorBoardLogger, self.logger)

    def train_dataloader(self) -> DataLoader[Any]:
        return create_loader(self.stage, self.config, self.shard, self.state.step, self.device)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self.echo_buffer(self.stage.prepare_batch(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        scales = match_learning_rate_scales(self.model, self.stage.learning_rate_scales)
        return build_optimizer(self.stage.config, self.trainable_parameters, scales)

    def on_train_start(self) -> None:
        self.last_step_time, self.last_checkpoint_time = self.read_clock(), self.state.seconds
        if threading.current_thread() is threading.main_thread():
            # Lightning's own handler communicates with the other ranks in mid-step, which can deadlock.
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "got_sigterm", True))

    def training_step(self, batch: Any, index: int) -> Tensor:
        # Noise depends on the position in the run, not on how often the run was resumed.
        micro_step = index % self.trainer.accumulate_grad_batches
        torch.manual_seed(hash((self.config.seed, self.state.step, micro_step, self.global_rank)) % 2**32)
        terms = self.compute_losses(batch)
        for name, term in terms.items():
            self.loss_history[name].append(term.detach())
        loss = torch.stack([term.float() for term in terms.values()]).sum()
        self.total_loss += loss.detach()
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        progress = self.budget.get_progress(self.state.step + 0.5, self.state.seconds)
        self.learning_rate = self.stage.config.get_learning_rate(progress)
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate * group.get("lr_scale", 1)

    def on_train_batch_end(self, *_: Any) -> None:
        state = self.state
        if self.global_step == state.step:  # Gradients are still accumulating.
            return
        state.step = self.global_step
        self.ema.update_weights(state.step)
        if self.compiling:  # Compilation time would otherwise consume the warm-up.
            self.last_step_time, self.compiling = self.read_clock(), False
        stopped = self._synchronize_ranks()
        state.finished = self.trainer.should_stop = self.progress >= 1
        should_validate = state.finished or state.step % self.config.validate_every == 0
        if should_validate or state.step % LOG_INTERVAL_STEPS == 0:
            scores = self._run_validation() if should_validate and self.trainer.is_global_zero else {}
            self._append_curve_row(scores)
        if state.finished:
            self.ema.swap_weights()  # The next stage starts from the EMA weights.
        checkpoint_due = state.seconds - self.last_checkpoint_time >= self.config.checkpoint_seconds
        if should_validate or stopped or checkpoint_due:
            self._check_weights()
            self.last_checkpoint_time = state.seconds
            self.trainer.save_checkpoint(self.context.run.checkpoint_path, weights_only=False)
            if self.trainer.is_global_zero:
                self.context.run.write_curves(state.curves)
        if stopped:
            raise TrainingError(STOPPED_MESSAGE)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = {
            f"model.{key}": value for key, value in self.context.get_weights().items()
        }
        checkpoint.update(record=asdict(self.state), average=self.ema.values)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.ema.values = checkpoint["average"]

    def _synchronize_ranks(self) -> bool:
        """Reduce elapsed time and loss, so that all ranks stop at one step. True if any got SIGTERM."""
        now = self.read_clock()
        local = torch.tensor(
            [now - self.last_step_time, self.total_loss, self.got_sigterm], device=self.device
        )
        elapsed, total_loss, got_sigterm = self.trainer.strategy.reduce(local).tolist()
        self.last_step_time, self.total_loss = now, 0.0
        self.state.seconds += elapsed
        if not math.isfinite(total_loss):
            raise self._create_divergence_error("the loss")
        return got_sigterm > 0

    def _check_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.trainable_parameters):
            raise self._create_divergence_error("a weight")

    def _create_divergence_error(self, quantity: str) -> TrainingError:
        return TrainingError(
            f"{quantity} is not finite at step {self.state.step} of the {self.stage.name} stage; "
            "the checkpoint is intact. Lower the stage's rate, or set trainer.precision = '32-true'"
        )

    def _append_curve_row(self, scores: dict[str, float]) -> None:
        state = self.state
        losses = {f"loss_{name}": fmean(torch.stack(x).tolist()) for name, x in self.loss_history.items()}
        self.loss_history.clear()
        values = {"seconds": state.seconds, "rate": self.learning_rate, **losses, **scores}
        state.curves.append(
            {"stage": state.stage, "step": state.step} | {k: float(f"{v:.6g}") for k, v in values.items()}
        )
        self.tensorboard.log_metrics({f"{state.stage}/{k}": v for k, v in values.items()}, state.step)

    def _run_validation(self) -> dict[str, float]:
        """Validate the EMA weights, and save them if they are the run's best."""
        self._check_weights()
        state, run = self.state, self.context.run
        self.model.eval()
        with torch.no_grad(), self.ema.use_ema_weights():
            result = self.stage.validate()
            metric, best_metric = result.selection_metric, state.best_selection_metric
            improved = metric is None or best_metric is None or metric > best_metric
            is_best = improved and state.stage == self.context.last_stage
            if is_best:
                state.best_selection_metric, weights = metric, self.context.get_weights()
                save_tree(run.best_path, {"step": state.step, "scores": result.scores, "weights": weights})
        self.model.train()
        write_srgb(run.get_sample_path(state.stage, state.step), result.image)
        tag = f"{state.stage}/samples"
        self.tensorboard.experiment.add_image(tag, result.image.clip(0, 1), state.step, dataformats="HWC")
        scores = ", ".join(f"{name} {value:.2f}" for name, value in result.scores.items())
        logger.info("%s, step %d: %s%s", state.stage, state.step, scores, " (best)" if is_best else "")
        return result.scores
