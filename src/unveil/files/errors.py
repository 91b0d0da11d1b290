"""Exceptions for expected failures. Each message is one line that a user can act on."""


class UnveilError(Exception):
    """Base of every expected failure. The command line prints it and exits with 1."""


class UsageError(UnveilError, ValueError):
    """An invalid argument or combination of arguments. The command line exits with 2."""


class ConfigError(UsageError):
    """A config or rig file with an unknown, ill-typed or out-of-range value."""


class ImageError(UnveilError):
    """An image or video that cannot be read or written, or that is unsupported."""


class ModelError(UnveilError):
    """A model, run or set of pretrained weights that cannot be loaded."""


class TrainingError(UnveilError):
    """A training run that cannot continue."""


class MissingExtraError(UnveilError):
    """A feature that needs the `[torch]` or `[video]` extra, in an install without it."""
