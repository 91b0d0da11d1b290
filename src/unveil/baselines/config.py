"""The types of the keys `network.factory` and `network.options`. This module does not import PyTorch."""

from typing import Annotated

from pydantic import Field, JsonValue

FactoryName = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]  # "package.module:function"
FactoryOptions = dict[str, JsonValue]  # The function's keyword arguments.


def check_factory_options(factory: str | None, options: FactoryOptions | None) -> None:
    if options and not factory:
        raise ValueError(f"options {sorted(options)} require a factory")
