"""Train a model's coarse and fine stages. Every rank of a multi-device fit runs this; only rank 0 writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from unveil.files.digests import hash_files
from unveil.files.errors import TrainingError
from unveil.images.batch import BatchResult, ProgressWrapper, format_names
from unveil.images.discovery import Pair
from unveil.nlos.coarse.config import CoarseMetadata, CoarseScore
from unveil.nlos.coarse.inference import CoarseStage
from unveil.nlos.coarse.network import CoarseModel, load_coarse_network
from unveil.nlos.common.serialization import find_weight_files, read_config
from unveil.nlos.common.state_dict import save_weights
from unveil.nlos.common.tensor_ops import compute_mean_psnr, to_array, to_tensor
from unveil.nlos.fine.config import CLASSIFIER_FILE
from unveil.nlos.fine.inference import FineStage
from unveil.nlos.fine.spread import calibrate_spread
from unveil.nlos.pairs import ExampleBatch, held_out_examples
from unveil.nlos.pipeline.model import Model
from unveil.nlos.pipeline.model_directory import RUN_DIRECTORY, get_stage_path, hash_stage
from unveil.nlos.training.coarse import find_reusable_weights, train_coarse_network
from unveil.nlos.training.dataset import ImageStore, get_held_out_count
from unveil.nlos.training.plan import FitPlan
from unveil.nlos.training.runs import RunManager, delete_checkpoints, synchronize_ranks
from unveil.training.budget import Budget
from unveil.training.trainer import is_first_process

MAX_IMAGE_SIZE = 256
MAX_SPREAD_COUNT = 64  # Held-out pairs that calibrate the spread image.


@dataclass
class TrainingData:
    """The decoded pairs. The first are the validation split, which `held_out` also holds in memory."""

    scenes: ImageStore
    inputs: ImageStore  # Of the coarse network.
    conditions: ImageStore  # Of the fine network.
    held_out: ExampleBatch
    pairs: list[Pair]


def fit_learned_stages(
    model: Model,
    pairs: Sequence[Pair],
    plan: FitPlan,
    pending: Sequence[str],
    output: Path,
    result: BatchResult,
    progress: ProgressWrapper,
    staging_directory: Path | None = None,
) -> None:
    """Train the `pending` stages and save them in `staging_directory`, by default `output`.

    `pairs` must be shuffled.
    """
    budgets = _split_budget(plan, pending)
    paths = {stage: get_stage_path(staging_directory or output, stage) for stage in pending}
    run_directory = output / RUN_DIRECTORY
    with TemporaryDirectory() as directory:
        data, coarse = _prepare_data(model, pairs, plan, pending, Path(directory), result, progress), None
        if "coarse" in pending:
            runs = RunManager(
                run_directory, {"inputs": _hash_inputs(model, pairs, plan, pending)}, plan.devices
            )
            coarse = _fit_coarse(data, plan, runs, budgets["coarse"], paths["coarse"])
        if "fine" in pending:
            # Independent of `pending`, which no longer includes the coarse stage when this fit is resumed.
            digests = {"inputs": _hash_inputs(model, pairs, plan, ["fine"])}
            if "coarse" in plan.stages:
                coarse_path = (model.learned | paths)["coarse"]
                coarse, digests["coarse"] = (
                    coarse or load_coarse_network(coarse_path),
                    hash_stage(coarse_path),
                )
                for inputs in data.inputs.iter_batches():
                    data.conditions.extend(to_array(coarse.predict_scenes(inputs)))
            runs = RunManager(run_directory, digests, plan.devices)
            result.messages += _fit_fine(
                data, plan, runs, budgets, paths["fine"], model.linear.error_variance
            )
    if is_first_process():
        result.written += [get_stage_path(output, stage) for stage in pending]


def _hash_inputs(model: Model, pairs: Sequence[Pair], plan: FitPlan, stages: Sequence[str]) -> str:
    """A digest of the pairs, labels and coarse images, and of the initial weights of `stages`."""
    input_files = find_weight_files(*map(plan.init_paths.get, stages), plan.prior)
    input_files += sorted(chain(*plan.coarse_images.paths.values())) if plan.coarse_images else []
    labels = plan.labels.get_class_indices([pair.second for pair in pairs])
    return hash_files(input_files, (model.config.source, labels))


def _split_budget(plan: FitPlan, pending: Sequence[str]) -> dict[str, Budget]:
    coarse, fine, steps = plan.config.coarse, plan.config.fine, {}
    if "coarse" in pending:
        has_autoencoder = find_reusable_weights(coarse, plan.init_paths["coarse"])
        steps["coarse"] = coarse.mapping.steps + (0 if has_autoencoder else coarse.autoencoder.steps)
    if "fine" in pending:
        steps |= {"classifier": fine.classification.steps} if plan.labels.classes else {}
        steps["fine"] = fine.control.steps
    return dict(zip(steps, plan.budget.split([*steps.values()]), strict=True))


def _prepare_data(
    model: Model,
    pairs: Sequence[Pair],
    plan: FitPlan,
    pending: Sequence[str],
    directory: Path,
    result: BatchResult,
    progress: ProgressWrapper,
) -> TrainingData:
    coarse = plan.config.coarse.network
    if "coarse" in plan.stages and "coarse" not in pending:
        coarse = read_config(model.learned["coarse"], CoarseMetadata).network
    # The prior's resolution is unknown until it is loaded, so the fine stage's images are only capped.
    size = MAX_IMAGE_SIZE if "fine" in pending else coarse.autoencoder.size
    scenes, conditions = ImageStore(directory / "scenes", size), ImageStore(directory / "conditions", size)
    inputs, errors = ImageStore(directory / "inputs", coarse.autoencoder.size), list[str]()
    queue, held_out, loaded = progress(pairs, "Preparing pairs", len(pairs)), None, []
    batch_size = get_held_out_count(len(pairs))
    for batch in held_out_examples(model, queue, errors, batch_size, plan.coarse_images, vary_light=True):
        held_out = held_out or batch
        loaded += batch.pairs
        scenes.extend(batch.scenes)
        if "coarse" in plan.stages:
            inputs.extend(batch.walls if coarse.source == "wall" else batch.estimates)
        else:
            conditions.extend(batch.walls if batch.coarse_images is None else batch.coarse_images)
    result.problems = list(dict.fromkeys(result.problems + errors))  # The linear fit reports the same files.
    if held_out is None or len(loaded) < 2 * len(held_out.pairs):
        raise TrainingError(f"too few pairs: {len(errors)} of {len(pairs)} failed, such as {errors[0]}")
    return TrainingData(scenes, inputs, conditions, held_out, loaded)


def _fit_coarse(
    data: TrainingData, plan: FitPlan, runs: RunManager, budget: Budget, path: Path
) -> CoarseModel:
    held_out, config, init_path = data.held_out, plan.config.coarse, plan.init_paths["coarse"]
    count = len(held_out.pairs)
    network, run = train_coarse_network(data.inputs, data.scenes, count, config, init_path, runs, budget)
    if is_first_process():
        stage = CoarseStage(config.network, network.to_network())
        outputs = stage.reconstruct(held_out.walls, held_out.estimates), held_out.estimates
        psnr, linear_psnr = (compute_mean_psnr(to_tensor(x), to_tensor(held_out.scenes)) for x in outputs)
        save_weights(path, CoarseMetadata(config.network, CoarseScore(count, psnr, linear_psnr)), network)
    delete_checkpoints(run)
    synchronize_ranks()  # Every rank hashes the saved file.
    return network


def _fit_fine(
    data: TrainingData,
    plan: FitPlan,
    runs: RunManager,
    budgets: dict[str, Budget],
    path: Path,
    linear_variance: np.ndarray | None,
) -> list[str]:
    """Train the fine stage, save it in `path`, and return messages for the user."""
    # Deferred: importing diffusers takes seconds, and the coarse stage does not need it.
    from unveil.nlos.fine.classifier import load_classifier
    from unveil.nlos.fine.storage import save_fine_stage
    from unveil.nlos.training.classifier import init_classifier, train_classifier
    from unveil.nlos.training.control import init_fine_network, train_control

    config, init_directory, conditions = plan.config.fine, plan.init_paths["fine"], data.conditions
    split, finished, messages = len(data.held_out.pairs), [], []
    if plan.labels.classes:
        classifier = init_classifier(config, plan.labels.classes, init_directory / CLASSIFIER_FILE)
    else:
        classifier = load_classifier(init_directory / CLASSIFIER_FILE)
        messages.append(
            "The scenes have no class sub-directories and no --labels, so the classifier is unchanged. "
            f"Its classes: {', '.join(classifier.classes)}"
        )
    network = init_fine_network(config, classifier.classes, init_directory, plan.prior)
    if unknown := network.prior.unknown_classes:
        messages.append(f"Classes not in the prior use the empty prompt: {format_names(unknown)}")
    labels = torch.tensor(plan.labels.get_class_indices([pair.second for pair in data.pairs]))
    if labels[split:].any():
        run = train_classifier(classifier, conditions, labels, split, config, runs, budgets["classifier"])
        finished.append(run)
    if labelled_count := int(labels[:split].count_nonzero()):
        accuracy = classifier.compute_accuracy(conditions.read_batch(range(split)), labels[:split])
        messages.append(f"Classifier accuracy on {labelled_count} held-out pairs: {accuracy:.0%}")
    predicted = torch.cat([classifier.predict_labels(batch).cpu() for batch in conditions.iter_batches()])
    run = train_control(network, conditions, data.scenes, predicted, split, config, runs, budgets["fine"])
    if is_first_process():
        spread = None
        if linear_variance is not None:
            scenes = data.held_out.scenes[:MAX_SPREAD_COUNT]
            images = to_array(conditions.read_batch(range(len(scenes))))
            stage = FineStage(network.to_network(), classifier.to_network(), classifier.classes)
            sampler = stage.create_sampler(images, range(len(scenes)), scenes.shape[1:3])
            samples = np.stack([sampler.sample_images(seed) for seed in range(2)])
            spread = calibrate_spread(samples, scenes, linear_variance)
        save_fine_stage(path, network, classifier, spread)
    delete_checkpoints(*finished, run)
    return messages
