"""What the functions take: sources, and the flags of the measuring commands as keywords."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from pydantic import ValidationError

from ..engine.core.errors import NotMeasured, UserError, suggest
from ..engine.core.statuses import status_exit
from ..engine.core.text import redact
from ..engine.runtimes.probes import close_shared_probes
from ..engine.suite.sources import Overrides, suite_from_sources
from ..engine.suite.suite import Suite

Source = str | os.PathLike[str]
"""A suite, an .onnx file, a test folder, an archive or a URL."""


class Flags(TypedDict, total=False):
    targets: str | Sequence[str]
    threads: int | None
    dims: Mapping[str, int]
    runs: int | None
    warmup: int | None
    min_seconds: float | None
    data_set: int | None
    only: str | Sequence[str]
    data: Source | None
    labels: str | None
    metric: str | None


def overrides_of(flags: Mapping[str, Any]) -> Overrides:
    for key in flags.keys() - Overrides.model_fields.keys():
        raise UserError(f'There is no argument "{key}". {suggest(key, Overrides.model_fields)}')
    listed = {key: [flags[key]] for key in ("targets", "only") if isinstance(flags.get(key), str)}
    try:
        return Overrides.model_validate({k: v for k, v in {**flags, **listed}.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{first['loc'][0]}: {first['msg']}, not {first['input']!r}.") from None


def check_text(**given: object) -> None:
    """A release can't be a number: 1.30 would be read as 1.3."""
    for key, value in given.items():
        if not isinstance(value, str | None):
            raise UserError(f'{key} takes text in quotes, such as "1.26.0" or "main", not {value!r}.')


def suite_of(sources: Sequence[Source], flags: Mapping[str, Any]) -> Suite:
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            raise UserError(
                f"A source is a path or a URL, not a {type(source).__name__}. "
                "Save a model to a file first, and give several sources as separate arguments."
            )
    return suite_from_sources([os.fspath(source) for source in sources], overrides_of(flags))


@contextmanager
def public_call() -> Iterator[None]:
    """A caller has one kind of error to catch, fit for a CI log, and is left with no process of ours."""
    try:
        yield
    except NotMeasured as error:
        raise UserError(redact(f"{error.status}: {error.reason}"), status_exit(error.status)) from None
    except UserError as error:
        error.args = (redact(str(error)),)
        raise
    finally:
        close_shared_probes()
