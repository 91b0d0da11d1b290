"""The factories that a stored model may name. Calling one runs code, so an unknown one needs consent."""

import os

from unveil.files.errors import ModelError

TRUST_VARIABLE = "UNVEIL_TRUSTED_FACTORIES"
BUILT_IN_FACTORIES = frozenset(
    f"unveil.baselines.{name}"
    for name in (
        "restorers:build_nafnet",
        "restorers:build_restormer",
        "restorers:build_swinir",
        "restorers:build_uformer",
        "sr3:build_sr3",
    )
)


def check_factory_trusted(factory: str, source: object) -> None:
    """Raise `ModelError` unless `factory`, read from `source`, is built in or listed in `TRUST_VARIABLE`."""
    listed = os.environ.get(TRUST_VARIABLE, "").replace(",", " ").split()
    if factory not in BUILT_IN_FACTORIES and factory not in listed:
        raise ModelError(
            f"{source}: loading it would import and call {factory} with arguments from the file. "
            f"If you trust both, set {TRUST_VARIABLE}={factory}"
        )
