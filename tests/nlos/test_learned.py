"""`fit`, `reconstruct` and `evaluate` with the coarse and fine stages."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from unveil import nlos
from unveil.files.errors import MissingExtraError, ModelError, UsageError
from unveil.images.srgb_io import read_srgb
from unveil.nlos.commands.demo import SCENE_DIRECTORY
from unveil.nlos.common.graph import OnnxNetwork, load_network
from unveil.nlos.common.serialization import SHIPPED_DIRECTORY, read_arrays, read_config, save_tensors
from unveil.nlos.fine.config import ClassifierMetadata
from unveil.nlos.fine.inference import load_fine_stage
from unveil.nlos.pipeline.model_directory import find_learned_stages, list_network_sources
from unveil.nlos.pipeline.provenance import STD_AT_WHITE
from unveil.nlos.training.coarse import CoarseLosses
from unveil.nlos.training.dataset import ExampleSampler


@pytest.fixture
def pairs(dataset_root):
    return dataset_root / "train/walls", dataset_root / "train/scenes"


@pytest.fixture
def model_copy(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "model")


@pytest.fixture
def wall_subset(pairs, tmp_path):
    return shutil.copytree(pairs[0], tmp_path / "wall_subset", ignore=shutil.ignore_patterns("*0.png"))


def diff_tensors(first, second):
    """Return the names of the tensors that differ between two files."""
    old, new = read_arrays(first), read_arrays(second)
    return {name for name in old if not np.array_equal(old[name], new[name])}


def read_weights(directory):
    """Return the tensor bytes of each file. Whole files do not compare: the header's order varies."""
    files = {path.relative_to(directory): read_arrays(path) for path in directory.rglob("*.safetensors")}
    return {path: {name: array.tobytes() for name, array in file.items()} for path, file in files.items()}


def test_coarse_network_beats_baseline_and_evaluate_lists_every_stage(run, dataset_root, learned, tmp_path):
    test, report = (dataset_root / "test/walls", dataset_root / "test/scenes"), tmp_path / "report.html"
    code, out, _ = run("evaluate", *test, "--model", learned, "--json", "--report", report)
    scores = json.loads(out)
    assert (
        code == 0 and [*scores["stages"]] == ["linear", "coarse", "fine"] and scores["generated"] == ["fine"]
    )
    assert scores["stages"]["coarse"]["psnr"] > scores["mean_image"]["psnr"] + 2
    assert "fine (generated)" in report.read_text()
    assert [*nlos.evaluate(*test, learned, stage="linear").means] == ["mean image", "linear"]


def test_fit_from_shipped_weights_updates_only_encoder(pairs, tmp_path, random_backbones):
    nlos.fit(*pairs, tmp_path, stage="coarse", steps=2)
    names = diff_tensors(SHIPPED_DIRECTORY / "coarse.safetensors", tmp_path / "coarse.safetensors")
    assert {name.split(".")[1] for name in names} == {"main", "sub", "fusion"}
    assert not [*tmp_path.glob("runs/*/*.safetensors")] and [*tmp_path.glob("runs/*/curves.csv")]


def test_fine_fit_updates_both_branches_but_not_prior_or_classifier(learned):
    trained, shipped = read_weights(learned / "fine"), read_weights(SHIPPED_DIRECTORY / "fine")
    assert [path.name for path in shipped if trained[path] != shipped[path]] == ["control.safetensors"]
    names = diff_tensors(SHIPPED_DIRECTORY / "fine/control.safetensors", learned / "fine/control.safetensors")
    assert {name.split(".")[0] for name in names} == {"unet", "autoencoder"}


def test_default_stage_is_better_of_linear_and_coarse(learned, model):
    loaded = nlos.Model.load(learned)
    for psnr, expected in ((99.0, "coarse"), (0.0, "linear")):
        loaded.coarse_score = type(loaded.coarse_score)(1, psnr, 20.0)
        assert loaded.select_stage(None) == expected
    with pytest.raises(UsageError, match="fit --stage coarse"):
        model.select_stage("coarse")


def test_refit_reuses_stages_and_different_pairs_require_overwrite(
    pairs, wall_subset, model_copy, learned, write_tiny_config
):
    repeated = nlos.fit(*pairs, model_copy, stage="fine", config=write_tiny_config())
    assert repeated.outcome.skipped == [model_copy / "fine"] and read_weights(model_copy) == read_weights(
        learned
    )
    overwritten = nlos.fit(
        *pairs, model_copy, stage="coarse", config=write_tiny_config(), steps=2, overwrite=True
    )
    assert (
        overwritten.outcome.written == [model_copy / "coarse.safetensors"]
        and "fine" in overwritten.model.stages
    )
    with pytest.raises(UsageError, match="other pairs"):
        nlos.fit(wall_subset, pairs[1], model_copy, stage="coarse")
    (model_copy / "fine/extra.png").touch()
    for walls in (wall_subset, pairs[0]):
        with pytest.raises(UsageError, match=r"holds other files \(extra.png\)"):
            nlos.fit(walls, pairs[1], model_copy, stage="fine", overwrite=True)


def test_linear_refit_keeps_learned_stages_and_reports_them_as_stale(
    run, pairs, wall_subset, model_copy, learned, write_tiny_config, tmp_path
):
    result = nlos.fit(wall_subset, pairs[1], model_copy, overwrite=True)
    kept, original = read_weights(model_copy), read_weights(learned)
    assert [path.name for path in original if kept[path] != original[path]] == ["linear.safetensors"]
    assert result.model.stale_stages == ["coarse", "fine"] and result.model.coarse_score is None
    assert sum("trained on other pairs" in message for message in result.outcome.messages) == 2
    wall = pairs[0] / "pattern-00000.png"
    code, _, err = run("reconstruct", wall, "--model", model_copy, "--stage", "coarse", "-o", tmp_path)
    assert code == 0 and "The coarse stage was trained on other pairs" in err and "fine stage" not in err
    options = {"stage": "coarse", "config": write_tiny_config(), "steps": 2}
    with pytest.raises(UsageError, match="coarse stage was trained on other pairs"):
        nlos.fit(wall_subset, pairs[1], model_copy, **options)
    assert nlos.fit(wall_subset, pairs[1], model_copy, overwrite=True, **options).model.stale_stages == [
        "fine"
    ]
    assert nlos.fit(*pairs, model_copy, overwrite=True).model.stale_stages == ["coarse"]


def test_refit_from_own_weights_keeps_model_until_every_stage_is_trained(
    pairs, wall_subset, model_copy, learned, write_tiny_config, monkeypatch
):
    def interrupt_save(*arguments):
        raise InterruptedError

    config = write_tiny_config("pretrained = false", "pretrained = true")
    options = {"stage": "fine", "init": model_copy, "config": config, "steps": 4, "overwrite": True}
    original, original_runs = read_weights(learned), {path.name for path in learned.glob("runs/*")}
    with monkeypatch.context() as patch:
        patch.setattr("unveil.nlos.fine.storage.save_fine_stage", interrupt_save)
        with pytest.raises(InterruptedError):
            nlos.fit(wall_subset, pairs[1], model_copy, **options)
    assert original.items() <= read_weights(model_copy).items()

    monkeypatch.setattr(ExampleSampler, "__call__", lambda *_: pytest.fail("a finished run was repeated"))
    result = nlos.fit(wall_subset, pairs[1], model_copy, **options)
    replaced = read_weights(model_copy)
    changed = {path.stem for path in original if replaced[path] != original[path]}
    assert changed == {"linear", "coarse", "control"} and replaced.keys() == original.keys()
    assert [path.stem for path in result.outcome.written] == ["linear", "coarse", "fine"]
    assert (result.model.config.linear.pairs, result.model.stale_stages) == (72, [])
    new_runs = {path.name for path in model_copy.glob("runs/*")} - original_runs
    assert sorted(name.split("-")[0] for name in new_runs) == ["coarse", "fine"]


@pytest.mark.parametrize("name", ["", "vae", "scheduler", "prompts.safetensors"])
def test_missing_prior_component_is_named(pairs, model_copy, name):
    path = model_copy / "fine/prior" / name
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(ModelError, match=f"prior: .*missing {name}" if name else "prior: no such directory"):
        nlos.Model.load(model_copy).reconstruct(pairs[0] / "pattern-00000.png", "fine")


def test_interrupted_fit_resumes_to_same_weights(pairs, write_tiny_config, tmp_path, monkeypatch):
    config = write_tiny_config("trainer.precision", "trainer.checkpoint_seconds = 0.0\ntrainer.precision")
    nlos.fit(*pairs, tmp_path / "uninterrupted", config=config, steps=8)
    compute_loss, calls = CoarseLosses.compute_encoder_loss, []

    def fail_on_third_call(self, batch):
        calls.append(1)
        if len(calls) == 3:
            raise InterruptedError
        return compute_loss(self, batch)

    monkeypatch.setattr(CoarseLosses, "compute_encoder_loss", fail_on_third_call)
    with pytest.raises(InterruptedError):
        nlos.fit(*pairs, tmp_path / "resumed", config=config, steps=8)
    nlos.fit(*pairs, tmp_path / "resumed", config=config, steps=8)
    assert len(calls) == 5 and not diff_tensors(
        *(tmp_path / run / "coarse.safetensors" for run in ("uninterrupted", "resumed"))
    )


def test_two_process_fit_trains_every_stage_and_classifier(pairs, write_tiny_config, tmp_path):
    rows = (f"{path.name},{('cat', 'stripes')[i % 2]}" for i, path in enumerate(sorted(pairs[1].iterdir())))
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    options = [
        "--config",
        write_tiny_config(),
        "--labels",
        tmp_path / "labels.csv",
        "--steps",
        "4",
        "--devices",
        "2",
    ]
    command = [sys.executable, "-m", "unveil", "nlos", "fit", *pairs, "-o", tmp_path / "model", *options]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Fitted on") == 1 and "empty prompt: stripes" in process.stderr
    assert nlos.Model.load(tmp_path / "model").fine.classes == ("cat", "stripes")


def test_samples_are_seeded_and_tagged_as_generated_and_uncalibrated_spread_is_their_std(
    run, dataset_root, learned, model_copy, tmp_path
):
    (model_copy / "fine/spread.json").unlink()
    walls, options = dataset_root / "test/walls", ("--model", model_copy, "--stage", "fine")
    code, _, err = run("reconstruct", walls, *options, "--samples", 2, "--seed", 4, "-o", tmp_path)
    assert code == 0 and "not calibrated" in err
    shutil.copy(walls / "pattern-00003.png", tmp_path / "renamed.png")
    assert (
        run("reconstruct", tmp_path / "renamed.png", *options, "--seed", 5, "-o", tmp_path / "one.tif")[0]
        == 0
    )
    paths = [tmp_path / f"pattern-00003{suffix}.png" for suffix in ("", ".sample2", ".spread")]
    first, second, spread = map(read_srgb, paths)
    np.testing.assert_allclose(read_srgb(tmp_path / "one.tif"), second, atol=1.01 / 255)
    expected = np.sqrt(np.var([first, second], axis=0, ddof=1).mean(-1))
    assert expected.max() > 0.01
    np.testing.assert_allclose(spread[..., 0] * STD_AT_WHITE, expected.clip(0, STD_AT_WHITE), atol=0.005)
    for path in (*paths, tmp_path / "one.tif"):
        with Image.open(path) as image:
            assert b"Generated" in image.info["xmp"] and b"rainedAlgorithmicMedia" in image.info["xmp"]
    assert run("reconstruct", walls, "--model", learned, "--samples", 2, "-o", tmp_path)[0] == 2


@pytest.mark.parametrize("condition", ["wall", "external"])
def test_fine_stage_runs_without_coarse_stage(
    pairs, dataset_root, write_tiny_config, tmp_path, condition, monkeypatch
):
    flip_settings, sample_example = set(), ExampleSampler.__call__

    def record_flip_setting(self, rng):
        flip_settings.add(self.random_flip)
        return sample_example(self, rng)

    monkeypatch.setattr(ExampleSampler, "__call__", record_flip_setting)
    settings = f'autoencoder_branch = false, condition = "{condition}"'
    config = write_tiny_config("network = { size", f"decoded_fraction = 0.0\nnetwork = {{ {settings}, size")
    train, test = (
        {"coarse_images": dataset_root / name / "scenes"} if condition == "external" else {}
        for name in ("train", "test")
    )
    result = nlos.fit(*pairs, tmp_path / "model", stage="fine", config=config, steps=1, **train)
    assert result.model.stages == ("linear", "fine")
    assert flip_settings == {condition != "wall"}
    assert any("classifier is unchanged" in message for message in result.outcome.messages)
    walls, scenes = dataset_root / "test/walls", dataset_root / "test/scenes"
    assert (
        len(nlos.reconstruct(walls, tmp_path / "out", model=result.model, stage="fine", **test).written) == 6
    )
    assert len(nlos.evaluate(walls, scenes, result.model, **test).images) == 6
    if test:
        with pytest.raises(UsageError, match="--coarse-images"):
            nlos.evaluate(walls, scenes, result.model)


def test_custom_prior_trains_and_is_copied_into_model(
    run, pairs, dataset_root, model_copy, write_tiny_config, tmp_path
):
    (tmp_path / "prior.toml").write_text(
        "network = { size = 16, autoencoder_widths = [8, 8], widths = [8, 16] }\n"
        "loss = { lpips = 0.0, features = 0.0 }"
    )
    prior = tmp_path / "prior"
    assert run("prior", pairs[1], "-o", prior, "--config", tmp_path / "prior.toml", "--steps", 4)[0] == 0
    assert run("prior", pairs[1], "-o", tmp_path / "finetuned", "--init", prior, "--steps", 1)[0] == 0
    old, new = read_weights(prior), read_weights(tmp_path / "finetuned")
    assert {path.parts[0] for path in old if old[path] == new[path]} == {"vae"}
    assert run("prior", pairs[1], "-o", model_copy, "--overwrite")[0] == 2
    nlos.fit(*pairs, model_copy, prior=prior, config=write_tiny_config(), steps=1, overwrite=True)
    assert read_weights(model_copy / "fine/prior/unet") == read_weights(prior / "unet")
    shutil.rmtree(prior)
    scene = nlos.Model.load(model_copy).reconstruct(dataset_root / "test/walls/pattern-00000.png", "fine")
    assert scene.shape == (12, 12, 3)


def test_calibrated_spread_covers_nine_tenths_of_errors(dataset_root, learned, tmp_path):
    result = nlos.reconstruct(dataset_root / "test/walls", tmp_path, model=learned, stage="fine", samples=2)
    assert not any("not calibrated" in message for message in result.messages)
    model, covered = nlos.Model.load(learned), []
    for path in (dataset_root / "test/scenes").iterdir():
        samples = np.stack([read_srgb(tmp_path / f"{path.stem}{suffix}.png") for suffix in ("", ".sample2")])
        std = model.predict_spread(samples.mean(0)[None], samples.var(0, ddof=1)[None])[0, ..., None]
        spread = read_srgb(tmp_path / f"{path.stem}.spread.png")[..., :1] * STD_AT_WHITE
        np.testing.assert_allclose(spread, std.clip(0, STD_AT_WHITE), atol=0.005)
        covered.append(np.abs(samples[0] - read_srgb(path)) <= 1.645 * std)
    assert 0.85 < np.mean(covered) < 0.95


def test_spread_calibration_is_read_once(learned, tmp_path):
    model = nlos.Model.load(shutil.copytree(learned, tmp_path / "model"))
    mean, variance = np.random.default_rng(0).random((2, 1, *model.scene_size, 3))
    expected = model.predict_spread(mean, variance)
    (tmp_path / "model/fine/spread.json").unlink()
    np.testing.assert_array_equal(model.predict_spread(mean, variance), expected)


def test_exported_graph_matches_pytorch_and_survives_save(run, pairs, model_copy, tmp_path, monkeypatch):
    shutil.rmtree(model_copy / "fine")
    wall = pairs[0] / "pattern-00000.png"
    expected = nlos.Model.load(model_copy).reconstruct(wall, "coarse")
    assert "coarse.onnx" in run("export", model_copy).err
    assert not nlos.export(model_copy).written
    nlos.Model.load(model_copy).save(tmp_path / "copy")
    monkeypatch.setattr("unveil.files.extras.find_spec", lambda name: None)
    np.testing.assert_allclose(
        nlos.Model.load(tmp_path / "copy").reconstruct(wall, "coarse"), expected, atol=1e-4
    )


def test_shipped_graphs_match_pytorch():
    rng = np.random.default_rng(0)
    image = read_srgb(SCENE_DIRECTORY / "chelsea.png").transpose(2, 0, 1)[None].copy()
    for source in list_network_sources(find_learned_stages(SHIPPED_DIRECTORY)):
        network, inputs = load_network(source), [image]
        assert isinstance(network, OnnxNetwork), "run scripts/export_nlos_graphs.py"
        if source.name == "fine":
            inputs += [np.array([4]), rng.standard_normal((1, *network.input_shapes[2]), np.float32)]
        np.testing.assert_allclose(network(*inputs), source.load_torch()(*inputs), atol=1e-3)


def test_shipped_graph_runs_fitted_weights_and_other_class_count(tmp_path):
    directory = shutil.copytree(SHIPPED_DIRECTORY / "fine", tmp_path / "fine")
    metadata = read_config(path := directory / "recogniser.safetensors", ClassifierMetadata)
    arrays = read_arrays(path)
    head = {"head.weight": arrays["head.weight"][:2] * 0, "head.bias": np.float32([0, 1])}
    save_tensors(path, ClassifierMetadata(metadata.network, ("cat", "stripes")), arrays | head)
    stage = load_fine_stage(directory)
    assert isinstance(stage.network, OnnxNetwork) and isinstance(stage.classifier, OnnxNetwork)
    sampler = stage.create_sampler(np.full((1, 8, 8, 3), 0.5, np.float32), [0], (8, 8))
    assert sampler.classes == ["stripes"] and abs(sampler.sample_images(0).mean() - 0.5) < 0.1


def test_save_copies_all_stages_and_corrupt_stage_error_names_file(learned, tmp_path):
    nlos.Model.load(learned).save(tmp_path)
    assert read_weights(tmp_path).keys() == read_weights(learned).keys()
    (tmp_path / "coarse.safetensors").write_bytes((learned / "coarse.safetensors").read_bytes()[:-9])
    with pytest.raises(ModelError, match=r"coarse\.safetensors: damaged"):
        nlos.Model.load(tmp_path).select_stage(None)


def test_without_pytorch_unexported_stages_raise_and_linear_stage_runs(pairs, learned, tmp_path, monkeypatch):
    monkeypatch.setattr("unveil.files.extras.find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"--stage linear.*unveil nlos export"):
        nlos.reconstruct(pairs[0], tmp_path, model=learned, stage="coarse")
    with pytest.raises(MissingExtraError):
        nlos.fit(*pairs, tmp_path, stage="coarse")
    assert not [*tmp_path.iterdir()]
    assert len(nlos.reconstruct(pairs[0], tmp_path, model=learned, stage="linear").written) == 80


def test_shipped_weights_are_under_25_mb_and_improve_demo_psnr(tmp_path):
    assert sum(path.stat().st_size for path in SHIPPED_DIRECTORY.rglob("*")) < 25e6
    psnr = {stage: scores["psnr"] for stage, scores in nlos.demo(tmp_path)[0].means.items()}
    assert psnr["coarse"] > psnr["linear"] + 1 and psnr["fine"] > psnr["coarse"] - 2.5
