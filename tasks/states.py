"""How a function becomes a Prefect task, and how what it finds becomes the state of a task or a flow run."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from ..engine.core.errors import NotMeasured, UserError
from ..engine.core.text import redact

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_MOST_PROBLEMS = 5


def step(
    title: str, *, problem: Callable[[Any], str | None] = lambda _: None, retries: int = 0
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Run a function as a task, which Prefect shows under `title`, formatted with the arguments.

    The caller sees the function's own result or error. Prefect shows the task as failed, with a sentence
    and no traceback, if it raises `NotMeasured` or `UserError`, or if `problem` finds one in its result.
    Only other errors are retried.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @task(
            name=function.__name__,
            description=function.__doc__,
            task_run_name="{shown}",
            # The default policy would pickle every argument, and write every result to disk.
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=retries,
            retry_delay_seconds=5,
            retry_condition_fn=lambda _task, _run, state: (
                not isinstance(_data(state), NotMeasured | UserError)
            ),
        )
        def as_task(shown: str, work: Callable[[], Result]) -> Result | State[Any]:
            try:
                result = work()
            except (NotMeasured, UserError) as error:
                return _refused(error)
            message = problem(result)
            return Failed(message=message, data=result) if message else result

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            shown = title.format_map(signature(function).bind(*args, **kwargs).arguments)
            # Prefect would search plain arguments for futures: the whole suite, for each task.
            outcome = as_task(shown, partial(function, *args, **kwargs))
            outcome = _data(outcome) if isinstance(outcome, State) else outcome
            if isinstance(outcome, Exception):
                raise outcome
            return cast(Result, outcome)

        return call

    return decorate


def final_state(summary: str, problems: Sequence[str] = ()) -> State[Any]:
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
            return _refused(error)

    return guarded


def _refused(error: Exception) -> State[Any]:
    return Failed(message=redact(str(error)), data=error)


def _data(state: State[Any]) -> Any:
    """Prefect wraps a finished state's data in a record."""
    return getattr(state.data, "result", state.data)
