"""How a function becomes a Prefect task, and how what it finds becomes the state of a task or a flow run."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar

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
            retry_condition_fn=lambda _task, _run, state: isinstance(state.data, Exception),
        )
        def as_task(shown: str, work: Callable[[], str | None]) -> State[Any] | None:
            return Failed(message=redact(message)) if (message := work()) else None

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            outcomes: list[Result | Exception] = []

            # Prefect sees neither arguments, which it would search for futures, nor results, which it logs.
            def work() -> str | None:
                try:
                    outcomes.append(result := function(*args, **kwargs))
                except (NotMeasured, UserError) as error:
                    outcomes.append(error)
                    return str(error)
                return problem(result)

            shown = title.format_map(signature(function).bind(*args, **kwargs).arguments)
            state = as_task(shown, work, return_state=True)
            if not outcomes:
                state.result()
            if isinstance(outcome := outcomes[-1], Exception):
                raise outcome
            return outcome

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
            return Failed(message=redact(str(error)), data=error)

    return guarded
