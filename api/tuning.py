"""`tune`: the best way to run a model on this machine."""

from collections.abc import Sequence
from typing import Unpack, cast, get_args

from ..engine.core.errors import UserError, suggest
from ..engine.core.home import Home
from ..engine.core.records.tuning import GoalName, Tuning
from ..engine.diagnosis.search import Search
from ..engine.diagnosis.tune import tuning
from ..engine.diagnosis.tune.choices import Part
from ..engine.diagnosis.tune.goals import METRICS, Goal
from ..engine.measure.races.race import OnProgress
from ..engine.suite.answers import AnswerLimits, Quality
from ..engine.suite.errors import checked
from ..engine.suite.workload import Workload
from .arguments import Flags, Source, public_call, suite_of
from .racing import checked_budget, only_one, output_folder, parse_min_change

LIMIT_SECONDS = 280
LEAST_LATENCY_GAIN = 0.05
"""More than a night reports, since acting on it means changing what is deployed."""


@public_call()
def tune(
    source: Source,
    /,
    *,
    to: Source | None = None,
    goal: str = "latency",
    keep: str | Sequence[str] = (),
    margin: float | None = None,
    flipped: float | None = None,
    cosine: float | None = None,
    rel_l2: float | None = None,
    min_change: str | float | None = None,
    budget: float | None = None,
    home: Source | None = None,
    progress: OnProgress = lambda doing: None,
    **flags: Unpack[Flags],
) -> Tuning:
    """Find the best way to run a model that keeps its answers, as `nightlap tune` does."""
    search = Search(Home.locate(home), checked_budget(budget) or LIMIT_SECONDS, progress)
    name = cast(GoalName, _one_of("--goal", goal, list(METRICS)))
    kept = [
        cast(Part, _one_of("--keep", p, get_args(Part))) for p in ([keep] if isinstance(keep, str) else keep)
    ]
    change = parse_min_change(min_change)
    suite = suite_of([source], flags)
    workload = only_one(suite.workloads, source, "workloads", "--only")
    target = only_one(suite.targets, source, "targets", "--target")
    workload = _with_limits(workload, margin, flipped=flipped, cosine=cosine, rel_l2=rel_l2)
    least = change or METRICS[name].min_change or LEAST_LATENCY_GAIN
    folder = output_folder(to, "tuned", workload)
    return tuning.tune(search, workload, target, Goal(name, least), kept, folder.absolute())


def _one_of(flag: str, given: object, choices: Sequence[str]) -> object:
    if given not in choices:
        raise UserError(f'{flag} can\'t be "{given}". {suggest(str(given), choices)}')
    return given


def _with_limits(workload: Workload, margin: float | None, **limits: float | None) -> Workload:
    answers, quality = workload.answers, workload.quality
    is_scored = quality is not None and quality.scored
    for key, limit in limits.items():
        if limit is not None:
            flag = f"--{key.replace('_', '-')}"
            if is_scored:
                raise UserError(
                    f"With labels, quality decides, so {flag} would do nothing. Set --margin instead."
                )
            answers = checked(AnswerLimits, answers.model_dump() | {key: limit}, flag)
    if margin is not None:
        if not (quality and is_scored):
            raise UserError("--margin limits a loss of quality, which needs labels. Add --data and --labels.")
        quality = checked(Quality, quality.model_dump() | {"margin": margin}, "--margin")
    return workload.model_copy(update={"answers": answers, "quality": quality})
