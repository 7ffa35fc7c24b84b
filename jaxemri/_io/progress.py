"""The callback by which a long computation reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]  # the name of a stage, and the fraction of it that is done


def ignore_progress(stage: str, fraction: float) -> None:
    """The `Progress` that reports nothing."""
