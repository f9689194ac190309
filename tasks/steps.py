"""How a plain function becomes a Prefect task."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Failed

from ..engine.core.errors import NotMeasured, UserError
from ..engine.core.text import redact

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def step(
    title: str, *, problem: Callable[[Any], str | None] = lambda _: None, retries: int = 0
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Run a function as a task, which Prefect shows under `title`, formatted with the arguments.

    The caller sees the function's own result or error. Prefect shows the task as failed, with a sentence
    and no traceback, if it raises `NotMeasured` or `UserError`, or if `problem` finds one in its result.
    Only other errors are retried.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def judged(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | State[Any]:
            try:
                result = function(*args, **kwargs)
            except (NotMeasured, UserError) as error:
                return Failed(message=redact(str(error)), data=error)
            message = problem(result)
            return Failed(message=message, data=result) if message else result

        as_task = task(
            name=function.__name__,
            task_run_name=title,
            # The default policy would pickle every argument, and write every result to disk.
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=retries,
            retry_delay_seconds=5,
            retry_condition_fn=lambda _task, _run, state: (
                not isinstance(_carried(state), NotMeasured | UserError)
            ),
        )(judged)

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            outcome = as_task(*args, **kwargs)
            outcome = _carried(outcome) if isinstance(outcome, State) else outcome
            if isinstance(outcome, Exception):
                raise outcome
            return cast(Result, outcome)

        return call

    return decorate


def _carried(state: State[Any]) -> Any:
    """Prefect wraps a finished state's data in a record."""
    return getattr(state.data, "result", state.data)
