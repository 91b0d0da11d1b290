import onnxruntime
import pytest

from unveil import UsageError
from unveil.runtime.providers import select_accelerators


@pytest.mark.parametrize(
    ("installed", "requested", "expected"),
    [
        (["Tensorrt", "CUDA"], "", ["CUDA"]),
        (["MIGraphX"], "", ["MIGraphX"]),
        (["CoreML", "Azure"], "", []),
        (["CoreML"], "coreml", ["CoreML"]),
        (["CUDA"], "CPUExecutionProvider", []),
    ],
)
def test_accelerator_selection(monkeypatch, installed, requested, expected):
    available = [f"{name}ExecutionProvider" for name in [*installed, "CPU"]]
    assert set(available) <= set(onnxruntime.get_all_providers())
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    monkeypatch.setenv("UNVEIL_PROVIDER", requested)
    assert select_accelerators() == [f"{name}ExecutionProvider" for name in expected]


def test_unavailable_provider_is_a_usage_error(monkeypatch):
    monkeypatch.setenv("UNVEIL_PROVIDER", "ROCM")
    with pytest.raises(UsageError, match=r"must be one of .*CPU, got 'ROCM'"):
        select_accelerators()
