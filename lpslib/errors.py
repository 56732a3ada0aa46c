"""The exception that the command line shows as one line, with no traceback."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class LpsError(ValueError):
    """An error in the input or the set-up. The message names the cause."""


def require_choice(kind: str, value: str, choices: Collection[str]) -> None:
    """Raise `LpsError`, listing `choices`, unless `value` is one of them."""
    if value not in choices:
        raise LpsError(f"unknown {kind} {value!r}; choose from {', '.join(choices)}")


@contextmanager
def wrap_validation_errors(description: str) -> Iterator[None]:
    """Raise a pydantic `ValidationError` as an `LpsError` that names each key and its value."""
    from pydantic import ValidationError  # imported late, so that `lps --help` stays fast

    try:
        yield
    except ValidationError as error:
        causes = []
        for detail in error.errors()[:5]:
            key = ".".join(map(str, detail["loc"]))
            if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                causes.append(f"unknown key {key}")
            elif detail["type"] == "missing":
                causes.append(f"missing key {key}")
            elif detail["type"] == "value_error":  # a validator's own message
                causes.append(f"{key}: {detail['ctx']['error']}".removeprefix(": "))
            else:
                causes.append(f"{key}: {detail['msg']}, not {detail['input']!r:.80}")
        raise LpsError(f"{description}: {'; '.join(causes)}") from error
