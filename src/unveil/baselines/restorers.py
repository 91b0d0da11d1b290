"""Factories of spandrel's restoration networks, untrained. `options` go to spandrel's constructors.

Imports are local, because importing spandrel loads all of its architectures.
"""

import sys
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from unveil.files.errors import MissingExtraError


def build_nafnet(**options: Any) -> nn.Module:
    """NAFNet (Chen et al. 2022), by default at width 32 with 36 blocks."""
    from spandrel.architectures.NAFNet import NAFNet

    defaults: dict[str, Any] = {
        "width": 32,
        "enc_blk_nums": [2, 2, 4, 8],
        "middle_blk_num": 12,
        "dec_blk_nums": [2, 2, 2, 2],
    }
    network = NAFNet(**defaults | options)
    network.size_multiple = network.padder_size
    return network


def build_restormer(**options: Any) -> nn.Module:
    """Restormer (Zamir et al. 2022). Its code is licensed for non-commercial use only."""
    network = _import_restormer_module().Restormer(**options)
    network.size_multiple = 8
    return network


def build_swinir(**options: Any) -> nn.Module:
    """SwinIR (Liang et al. 2021) without upscaling, by default at width 180 with six groups of six layers."""
    from spandrel.architectures.SwinIR import SwinIR

    defaults: dict[str, Any] = {
        "embed_dim": 180,
        "depths": [6] * 6,
        "num_heads": [6] * 6,
        "window_size": 8,
        "mlp_ratio": 2.0,
    }
    network = SwinIR(**defaults | options)
    network.size_multiple = network.window_size
    return network


def build_uformer(win_size: int = 8, **options: Any) -> nn.Module:
    """Uformer (Wang et al. 2022), by default Uformer-S. It takes only squares."""
    from spandrel.architectures.Uformer import Uformer

    size_multiple = 16 * win_size  # One attention window after four halvings.
    defaults: dict[str, Any] = {"img_size": size_multiple, "modulator": True}
    network = Uformer(win_size=win_size, **defaults | options)
    network.size_multiple, network.requires_square = size_multiple, True
    return network


@cache
def _import_restormer_module() -> ModuleType:
    """Load this one file. Importing its package calls `torch.jit.script`, which PyTorch 2.16 lacks."""
    package = find_spec("spandrel_extra_arches")
    if package is None:
        raise MissingExtraError(
            'Restormer is for non-commercial use, so it is a separate extra: run pip install ".[restormer]"'
        )
    path = Path(str(package.origin)).parent / "architectures/Restormer/__arch/restormer_arch.py"
    spec = spec_from_file_location("spandrel_restormer", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
