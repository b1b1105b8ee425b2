"""Checks of the arguments that models share."""

import math
from typing import Any


def require(condition: Any, name: str, value: Any, expected: object) -> None:
    if not condition:
        raise ValueError(f"{name} must be {expected}, got {value!r:.80}")


def positive(name: str, value: float) -> float:
    require(isinstance(value, int | float) and 0 < value < math.inf, name, value, "positive")
    return value


def check_half_life(half_life: float | None) -> None:
    if half_life is not None and not half_life > 0:
        raise ValueError(
            f"half_life must be positive, got {half_life}; pass None to forget nothing"
        )


def fading(half_life: float | None) -> float:
    """What is left of the past at each label."""
    check_half_life(half_life)
    return 0.5 ** (1 / half_life) if half_life else 1.0


def checked_weight(weight: float) -> float:
    if not 0 <= weight <= 1e15:
        raise ValueError(f"a weight must be a number from 0 to 1e15, got {weight!r}")
    return weight
