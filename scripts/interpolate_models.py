"""Export the weights that lie between a model and its fine-tuned version (Wortsman et al. 2022).

python scripts/interpolate_models.py INITIAL TUNED OUTPUT.onnx --fraction 0.8 [--split]
"""

from pathlib import Path

import torch
import typer

from unveil.reflection.export import export_model
from unveil.reflection.model_loading import load_model

ADAPTER_OUTPUT_PREFIXES = ("adapter.projections.levels.", "adapter.projections.gate.")


def main(initial: str, tuned: str, output: Path, fraction: float = 0.8, split: bool = False) -> None:
    model, initial_weights = load_model(tuned), load_model(initial).state_dict()
    for name, tensor in model.state_dict().items():
        # An added adapter's outputs start at zero. Its other layers keep their tuned values.
        default = torch.zeros_like(tensor) if name.startswith(ADAPTER_OUTPUT_PREFIXES) else tensor
        if tensor.is_floating_point():
            tensor.copy_(initial_weights.get(name, default).lerp(tensor, fraction))
    export_model(model, output, split=split, overwrite=split)


if __name__ == "__main__":
    typer.run(main)
