import csv
import io
import json
from functools import partial
from html import escape

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from scipy import stats

import unveil
from unveil.metrics import method_scores
from unveil.metrics.method_scores import MethodScores

OFFSETS = {"Input": 20, "Good": 5, "Fair": 10}
METHODS = [f"{name}={name}" for name in OFFSETS]
MARKUP_NAMES = [
    "=1+1",
    " @SUM(A1)",
    '<b>x</b> & "y", z',
    "a|b *c* _d_ `e` [f](g) ~~h~~ &amp; \\",
    "www.example.com",
]


def compute_offset_psnr(offset):
    return 20 * np.log10(255 / offset)


def build_scores(values, metric="psnr", seed=0):
    """`values` maps each method to its per-image scores."""
    rows = enumerate(zip(*values.values(), strict=True))
    images = {str(i): {name: {metric: x} for name, x in zip(values, row, strict=True)} for i, row in rows}
    return MethodScores((metric,), {n: {metric: float(np.mean(x))} for n, x in values.items()}, images, seed)


@pytest.fixture
def run_compare(tmp_path, monkeypatch, run_cli, make_image, save_image):
    """Runs `unveil compare truths` on images a, b and c, which each method brightens by its offset."""
    for seed, stem in enumerate("abc"):
        save_image(f"truths/{stem}.jpg", make_image(seed))
        for name, offset in OFFSETS.items():
            save_image(f"{name}/{stem}.png", make_image(seed) + offset)
    monkeypatch.chdir(tmp_path)
    return partial(run_cli, "compare", "truths")


def test_json_has_means_best_and_every_difference(run_compare):
    code, out, err = run_compare(*METHODS, "--json", "--metrics", "psnr,colour")
    document = json.loads(out)
    assert (code, err, document["count"]) == (0, "", 3)
    for name, offset in OFFSETS.items():
        assert document["mean"][name]["psnr"] == pytest.approx(compute_offset_psnr(offset), abs=1e-4)
    assert document["best"] == {"psnr": ["Good"], "colour": ["Good"]}
    differences = {(d["method"], d["baseline"]): d for d in document["differences"] if d["metric"] == "psnr"}
    assert list(differences) == [("Good", "Input"), ("Fair", "Input"), ("Fair", "Good")]
    assert [differences["Fair", "Good"][key] for key in ("mean", "low", "high")] == pytest.approx(
        [-6.0206] * 3, abs=1e-3
    )
    scores = unveil.compare_methods("truths", {name: name for name in OFFSETS}, "psnr,colour")
    assert scores.to_json() == document


@pytest.mark.parametrize(
    ("format", "best", "difference"),
    [
        ("text", "*34.15", "+12.04 [+12.04, +12.04]"),
        ("markdown", "**34.15**", "+12.04 [+12.04, +12.04]"),
        ("latex", r"Good & $\mathbf{34.15}$ \\", r"Good vs Input & $+12.04\ [+12.04, +12.04]$ \\"),
    ],
)
def test_table_marks_best_and_shows_interval(run_compare, format, best, difference):
    out = run_compare(*METHODS, "--format", format, "--metrics", "psnr").out
    assert best in out and difference in out and best.replace("34.15", "28.13") not in out


def test_interval_is_paired_seeded_and_matches_scipy():
    rng = np.random.default_rng(0)
    first = rng.normal(25, 5, 50)
    values = {"A": first, "B": first + rng.normal(0.3, 0.5, 50)}
    (difference,) = build_scores(values).differences
    expected = stats.bootstrap((values["B"] - first,), np.mean, method="percentile", rng=rng)
    assert (difference.low, difference.high) == pytest.approx(expected.confidence_interval, abs=0.01)
    assert build_scores(values).differences == [difference] != build_scores(values, seed=1).differences


def test_ties_single_image_and_set_metrics(monkeypatch):
    monkeypatch.delattr(method_scores, "resample_means")
    scores = build_scores({"A": [30.001], "B": [30.002], "C": [29.0]})
    assert scores.best == {"psnr": ["A", "B"]}
    assert "[" not in scores.format_table()
    images = {stem: {"A": {}, "B": {}} for stem in "ab"}
    scores = MethodScores(("fid",), {"A": {"fid": 9.0}, "B": {"fid": 7.0}}, images)
    assert scores.best == {"fid": ["B"]}
    assert scores.differences == [("B", "A", "fid", -2.0, None, None)]


def test_names_stay_text_in_markdown_csv_and_latex():
    scores = build_scores({name: [20.0 - index] for index, name in enumerate(MARKUP_NAMES)})
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(scores.format_table("markdown"))
    for name in MARKUP_NAMES:
        assert f">{escape(name.strip())}</td>" in html
    rows = list(csv.DictReader(io.StringIO(scores.format_table("csv"))))
    assert [row["method"] for row in rows] == ["'=1+1", "' @SUM(A1)", *MARKUP_NAMES[2:]]
    assert [rows[1][key] for key in ("psnr", "psnr_best", "psnr_difference")] == ["19.0", "0", "-1.0"]
    latex = build_scores({r"[a] \input{x_1} 5% & $#--": [20.0]}).format_table("latex")
    assert r"{[}a{]} \textbackslash{}input\{x\_1\} 5\% \& \$\#-{}- & $\mathbf{20.00}$ \\" in latex


def test_report_shows_every_method_and_escapes_names(run_compare, save_image, make_image, tmp_path):
    for directory, offset in (("truths", 0), ("Input", 30), ("Good", 1)):
        save_image(f"{directory}/x&lt;y.png", make_image() + offset)
    assert run_compare("Input=Input", "<script>=Good", "--report", "r.html").code == 0
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script>" not in page and page.count("<b>&lt;script&gt;</b>") == 4
    assert page.count("<img") == 12 and 'class="score best"' in page
    assert "<small>1</small> x&amp;lt;y" in page  # The largest difference.
    assert run_compare(*METHODS, "--report", "r.html").code == 2


@pytest.mark.parametrize(
    ("result", "others", "argument"),
    [
        ("{0}/errnet.png", ["m_input", "t_label"], "peer"),
        (
            "real20/real20/{0}/dsrnet_t.png",
            ["dsrnet_r", "dsrnet_rr", "m_input", "t_label", "r_label"],
            "peer",
        ),
        ("{0}/rdnet_l.png", ["rdnet_r", "m_input"], "peer"),
        ("real20/{0}/{0}_clean_run_epoch_1_step_9.png", ["{0}_reflection_run_epoch_1_step_9"], "peer"),
        ("{0}/errnet.png", ["m_input", "errnet_ft"], "peer/{}/errnet.png"),
        ("{0}.clean.png", ["{0}"], "peer"),
    ],
)
def test_peer_layout_selects_transmission(run_compare, save_image, make_image, result, others, argument):
    for seed, stem in enumerate("abc"):
        path = save_image(f"peer/{result.format(stem)}", make_image(seed) + 5)
        for other in others:
            save_image(path.with_stem(other.format(stem)), make_image(seed))
    code, out, _ = run_compare(f"Peer={argument}", "--json")
    assert code == 0
    assert json.loads(out)["mean"]["Peer"]["psnr"] == pytest.approx(compute_offset_psnr(5), abs=1e-4)


def test_ambiguous_peer_results_are_skipped(run_compare, save_image, make_image):
    for name in ("a/x", "b/x", "b/y", "c/x", "z/x"):
        save_image(save_image(f"peer/{name}.png", make_image()).with_stem("m_input"), make_image())
    save_image("truths/other/c.png", make_image())
    code, out, err = run_compare("Peer=peer", "--json")
    assert (code, [image["name"] for image in json.loads(out)["images"]]) == (1, ["a"])
    assert "has 2 results" in err and "another ground truth" in err and "no matching ground truth" in err


def test_image_that_fails_for_one_method_is_skipped_for_all(run_compare, tmp_path):
    (tmp_path / "Good/a.png").unlink()
    (tmp_path / "Fair/b.png").write_bytes(b"text")
    code, out, err = run_compare(*METHODS, "--json")
    assert (code, [image["name"] for image in json.loads(out)["images"]]) == (1, ["c"])
    assert len(err.splitlines()) == 2 and err.startswith("Good: ")


def test_resize_scores_at_smallest_output_size(run_compare, save_image, make_image):
    for seed, stem in enumerate("abc"):
        save_image(f"Small/{stem}.png", np.array(Image.fromarray(make_image(seed)).resize((32, 16))))
    for format in ("text", "markdown", "latex", "csv", "json"):
        code, _, err = run_compare("Good=Good", "Small=Small", "--format", format)
        assert code == 1 and err.count("is 32×16, but the ground truth is 32×24; --resize") == 3
    document = json.loads(run_compare("Good=Good", "Small=Small", "--resize", "--json").out)
    assert document["resized"] == 3 and document["mean"]["Small"]["psnr"] > 55
    assert document["mean"]["Good"]["psnr"] == pytest.approx(compute_offset_psnr(5), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Good"], "expected NAME=OUTPUTS"),
        (["A=Good", "A=Fair"], "given twice"),
        (["A\nB=Good"], "printable"),
        (["ground truth=Good"], "reserved"),
        (["A=missing"], "A: missing: no such directory"),
        (["A=Good/{}.tif"], "no such file"),
        (["A=Good", "--json", "--format", "csv"], "contradicts"),
    ],
)
def test_invalid_arguments_are_usage_errors(run_compare, arguments, message):
    code, out, err = run_compare(*arguments)
    assert (code, out) == (2, "") and message in err
