"""Build the module that `network.factory` names, and enforce its tensor contract."""

import pkgutil
import warnings

from torch import Tensor, nn
from torch.nn import functional as F

from unveil.baselines.config import FactoryOptions
from unveil.files.errors import ConfigError


class FactoryNetwork(nn.Module):
    """Maps B×3×H×W images of any size to images of the same size, with the module `factory(**options)`.

    The module may define:
    - `size_multiple`: inputs are padded to a multiple of it, and outputs are cropped.
    - `requires_square`: if true, inputs are also padded to a square.
    - `compute_losses(inputs, targets)`: named scalar terms that replace the job's loss.

    This runs arbitrary code. If `factory` comes from a stored model, call `check_factory_trusted` first.
    """

    def __init__(self, factory: str, options: FactoryOptions | None = None) -> None:
        super().__init__()
        self.factory, self.module = factory, _call_factory(factory, options or {})

    @property
    def defines_loss(self) -> bool:
        return hasattr(self.module, "compute_losses")

    def forward(self, images: Tensor) -> Tensor:
        output = self.module(padded := self._pad_images(images))
        if not isinstance(output, Tensor) or output.shape != padded.shape:
            actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ConfigError(f"{self.factory}: expected output shape {tuple(padded.shape)}, got {actual}")
        return output.narrow(2, 0, images.shape[2]).narrow(3, 0, images.shape[3])

    def compute_losses(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The module's own loss terms. Requires `defines_loss`."""
        return self.module.compute_losses(self._pad_images(inputs), self._pad_images(targets))  # type: ignore[operator]

    def _pad_images(self, images: Tensor) -> Tensor:
        multiple, (height, width) = getattr(self.module, "size_multiple", 1), images.shape[2:]
        sides = (
            [max(height, width)] * 2 if getattr(self.module, "requires_square", False) else [height, width]
        )
        padded_height, padded_width = ((side + multiple - 1) // multiple * multiple for side in sides)
        return F.pad(images, (0, padded_width - width, 0, padded_height - height), mode="replicate")


def _call_factory(factory: str, options: FactoryOptions) -> nn.Module:
    try:
        function = pkgutil.resolve_name(factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"cannot import factory {factory}: {error}. Install it or set PYTHONPATH"
        ) from error
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.meshgrid")  # Raised by spandrel's window attention.
            module = function(**options)
    except (TypeError, ValueError, IndexError, AssertionError) as error:
        raise ConfigError(f"factory {factory} failed with options {options}: {error}") from error
    if not isinstance(module, nn.Module):
        raise ConfigError(f"factory {factory} must return a torch.nn.Module, got {type(module).__name__}")
    if not [*module.parameters()]:
        raise ConfigError(f"factory {factory} returned a module with no parameters")
    return module
