"""The states that flow runs end in."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from ..engine.core.errors import NotMeasured, UserError
from ..engine.core.text import redact

Arguments = ParamSpec("Arguments")
_MOST_PROBLEMS = 5


def ending(summary: str, problems: Sequence[str] = ()) -> State[Any]:
    """Failed if there are problems. The message is what `--watch`, the interface and the agent show."""
    if not problems:
        return Completed(message=summary)
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] if len(problems) > _MOST_PROBLEMS else []
    return Failed(message="\n".join([summary, *problems[:_MOST_PROBLEMS], *more]))


def failing_plainly(function: Callable[Arguments, State[Any]]) -> Callable[Arguments, State[Any]]:
    """A user's mistake fails the flow run with its sentence, and no traceback."""

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> State[Any]:
        try:
            return function(*args, **kwargs)
        except (NotMeasured, UserError) as error:
            return Failed(message=redact(str(error)), data=error)

    return guarded
