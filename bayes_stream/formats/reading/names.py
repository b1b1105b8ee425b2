"""When two spellings of a label or a field name are the same."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")


def comparable(name: Any) -> str:
    """The form in which classes are compared."""
    return unicodedata.normalize("NFKC", " ".join(str(name).split()).casefold())


def exact_form(name: str) -> str:
    """The form in which keys and ids are compared. pandas writes 1 as 1.0 in a column with gaps."""
    name = (name if name.isascii() else unicodedata.normalize("NFC", name)).strip()
    return _WHOLE_NUMBER.sub(r"\1", name) if "." in name else name


@lru_cache(1 << 16, typed=True)
def field_form(name: Any) -> str:
    """The form in which the names of fields are compared: `Unit price` is `unit_price`."""
    return _BETWEEN_WORDS.sub(_joint, comparable(name))


def _joint(gap: re.Match[str]) -> str:
    return "_" * (gap.string[gap.start() - 1] + gap.string[gap.end()]).isdigit()
