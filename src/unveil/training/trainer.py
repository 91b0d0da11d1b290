"""Run stages in sequence on Lightning, resuming from the run's checkpoint."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch import nn

from unveil.files.config import rename_keys
from unveil.files.errors import TrainingError, UsageError
from unveil.training.budget import Budget
from unveil.training.checkpoints import SafeCheckpointIO, load_tree, save_tree
from unveil.training.config import TrainerConfig
from unveil.training.lightning_module import STOPPED_MESSAGE, StageModule, TrainingContext, TrainingState
from unveil.training.loader import Shard
from unveil.training.migration import STATE_NAMES, migrate_weights
from unveil.training.progress import BudgetProgress
from unveil.training.run_directory import TrainingRun
from unveil.training.stage import Stage

logger = logging.getLogger(__name__)


def train_stages(
    model: nn.Module,
    stages: Sequence[Stage],
    run: TrainingRun,
    settings: Mapping[str, Any],
    config: TrainerConfig,
    budget: Budget,
    devices: int = 1,
    frozen_prefixes: str | tuple[str, ...] = (),
    unsaved_prefixes: tuple[str, ...] = (),
) -> None:
    """Train what `run` has not finished. `settings` identify the run; `devices` counts those on each node.

    Weights under `frozen_prefixes` are stored once. Those under `unsaved_prefixes` are never stored, and
    the caller loads them. Every process of a multi-device run calls this.
    """
    run.check_settings(settings)
    frozen_state = _select_state(model, frozen_prefixes)
    omitted_keys = frozenset(frozen_state | _select_state(model, unsaved_prefixes))
    context = TrainingContext(model, run, config, omitted_keys, stages[-1].name)
    state = TrainingState(stages[0].name)
    if run.checkpoint_path.exists():
        state = _load_checkpoint(model, run, unsaved_prefixes)
    first_index = [stage.name for stage in stages].index(state.stage) + state.finished
    if state.step and is_first_process():
        message = f"resuming after {state.stage}, step {state.step}"
        logger.info("this run is finished" if first_index == len(stages) else message)
        if first_index < len(
            stages
        ):  # A format 1 run lacks some keys, and is identified by them from now on.
            run.write_settings(settings)
    elif is_first_process():
        run.write_settings(settings)
        save_tree(run.frozen_path, frozen_state)

    stage_budgets = budget.split([stage.config.steps for stage in stages])
    for stage, stage_budget in zip(stages[first_index:], stage_budgets[first_index:], strict=True):
        if state.stage != stage.name:
            state = TrainingState(stage.name, curves=state.curves)
        with warnings.catch_warnings():
            # Lightning's advice on workers, frozen modules and resuming mid-epoch does not apply here.
            warnings.filterwarnings("ignore", module="lightning")
            # Depth-wise filters differ only in the stride of an axis of length one.
            warnings.filterwarnings("ignore", "Grad strides do not match")
            trainer = _create_trainer(config, devices, run)
            on_cpu = trainer.strategy.root_device.type == "cpu"
            shard = Shard.from_config(config, trainer.global_rank, trainer.world_size, on_cpu)
            trainer.accumulate_grad_batches = shard.size // shard.micro_batch_size
            module = StageModule(context, stage, stage_budget, shard, state)
            try:
                trainer.fit(module, ckpt_path=run.checkpoint_path if state.step else None)
            except SIGTERMException as signal:  # Unhandled, it exits with 0 as if training had finished.
                raise TrainingError(STOPPED_MESSAGE) from signal
            except RuntimeError as error:
                # A loader worker dies of SIGTERM only while it starts, before the stage takes a step.
                if module.got_sigterm or trainer.received_sigterm:
                    raise TrainingError(STOPPED_MESSAGE) from error
                raise


def is_first_process() -> bool:
    """Whether this is rank 0, which alone writes. Launchers set the rank before Python starts."""
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def select_accelerator(config: TrainerConfig, devices: int) -> str:
    if config.accelerator != "auto":
        return config.accelerator
    single_mps = MPSAccelerator.is_available() and devices == 1
    return "cuda" if CUDAAccelerator.is_available() else "mps" if single_mps else "cpu"


def load_best(model: nn.Module, run: TrainingRun, unsaved_prefixes: tuple[str, ...] = ()) -> None:
    if not run.best_path.exists():
        raise UsageError(
            f"{run.directory}: its last stage has saved no weights yet; repeat its command to resume it"
        )
    _load_weights(model, run, load_tree(run.best_path)["weights"], unsaved_prefixes)


def _select_state(model: nn.Module, prefix: str | tuple[str, ...]) -> dict[str, torch.Tensor]:
    return {key: value for key, value in model.state_dict().items() if key.startswith(prefix)}


def _load_weights(model: nn.Module, run: TrainingRun, weights: dict, unsaved: tuple[str, ...]) -> None:
    stored = migrate_weights(load_tree(run.frozen_path) | weights, model.state_dict())
    model.load_state_dict(_select_state(model, unsaved) | stored)


def _load_checkpoint(model: nn.Module, run: TrainingRun, unsaved_prefixes: tuple[str, ...]) -> TrainingState:
    checkpoint = load_tree(run.checkpoint_path)
    weights = {key.removeprefix("model."): value for key, value in checkpoint["state_dict"].items()}
    _load_weights(model, run, weights, unsaved_prefixes)
    return TrainingState(**rename_keys(checkpoint["record"], STATE_NAMES))


def _create_trainer(config: TrainerConfig, devices: int, run: TrainingRun) -> Trainer:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    accelerator, nodes = select_accelerator(config, devices), 1
    plugins: list[Any] = [SafeCheckpointIO()]
    if TorchElasticEnvironment.detect():
        nodes = int(os.environ["GROUP_WORLD_SIZE"])
    elif SLURMEnvironment.detect():
        nodes = int(os.environ["SLURM_NNODES"])
        # Lightning's own requeueing keeps a second checkpoint, and would load it into the wrong stage.
        plugins.append(SLURMEnvironment(auto_requeue=False))
    try:
        return Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=nodes,
            strategy="ddp" if devices * nodes > 1 else "auto",
            precision=_select_precision(accelerator) if config.precision == "auto" else config.precision,
            gradient_clip_val=config.max_grad_norm or None,
            max_epochs=-1,
            plugins=plugins,
            callbacks=[BudgetProgress()],
            use_distributed_sampler=False,
            logger=TensorBoardLogger(run.tensorboard_directory, "", "", default_hp_metric=False),
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
    except (MisconfigurationException, ValueError) as error:
        raise UsageError(" ".join(str(error).split())) from error


def _select_precision(accelerator: str) -> Any:
    """bfloat16 if the hardware supports it natively. Emulation is slower than float32."""
    if accelerator == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = accelerator == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return "bf16-mixed" if has_bfloat16 else "32-true"
