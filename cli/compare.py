"""nightlap compare"""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ..engine.core.errors import UserError
from ..engine.core.statuses import EXIT_FAILED, EXIT_OK, status_exit
from .options import HomeOption, JsonOption
from .racing import (
    DEFAULTS,
    BudgetOption,
    MinChangeOption,
    Racing,
    checked_budget,
    effort_of,
    only_one,
    parse_min_change,
    some,
    status_line,
    suite_of,
)
from .render.comparison import comparison_json, comparison_markdown, print_comparison
from .render.output import print_json

if TYPE_CHECKING:
    from ..engine.suite.suite import Series, Suite


def command(
    model: str,
    model2: str | None = None,
    /,
    *,
    measuring: Racing = DEFAULTS,
    min_change: MinChangeOption = None,
    budget: BudgetOption = None,
    json: JsonOption = False,
    markdown: Annotated[bool, Parameter(show_default=False)] = False,
    home: HomeOption = None,
) -> int:
    """Race two models, or one model on two targets. Exits with 1 if the second is slower.

    Parameters
    ----------
    model
        The baseline: an .onnx file, a test folder, a URL, or a suite with --only.
    model2
        The new model. Leave it out and give --target twice to compare targets.
    markdown
        Print Markdown for a pull request.
    """
    from ..engine.core.home import Home
    from ..engine.measure.races.compare import compare

    if json and markdown:
        raise UserError("--json and --markdown both want standard output. Give one of them.")
    change, seconds = parse_min_change(min_change), checked_budget(budget)
    suite, old, new = _sides(model, model2, measuring)
    with status_line() as listener:
        comparison = compare(
            old,
            new,
            Home.locate(home),
            min_change=change or new[0].threshold or suite.detection.min_change,
            budget_seconds=seconds or suite.detection.race_seconds,
            effort=effort_of(measuring),
            listener=listener,
        )
    if json:
        print_json(comparison_json(comparison))
    elif markdown:
        print(comparison_markdown(comparison))
    else:
        print_comparison(comparison)
    if comparison.race is None:
        return max(status_exit(comparison.old.status), status_exit(comparison.new.status))
    return EXIT_FAILED if comparison.race.verdict == "slower" else EXIT_OK


def _sides(model: str, model2: str | None, measuring: Racing) -> tuple["Suite", "Series", "Series"]:
    """The first source's suite, the old side and the new."""
    if len(measuring.target) > 2:
        raise UserError(f"compare races two sides, and --target was given {len(measuring.target)} times.")
    targets = measuring.target or (None,)
    suite = suite_of(model, measuring, targets[0])
    if model2 is None and len(targets) == 1:
        return suite, *_both_pairs(suite, model)
    other = suite_of(model2 or model, measuring, targets[-1])
    return suite, *_named_apart(_only_pair(suite, model), _only_pair(other, model2 or model))


def _only_pair(suite: "Suite", source: str) -> "Series":
    workload = only_one(suite.workloads, source, "workloads", "--only")
    return workload, only_one(suite.targets, source, "targets", "--target")


def _both_pairs(suite: "Suite", source: str) -> tuple["Series", "Series"]:
    """A suite that comes to two measurements names both sides itself."""
    pairs = suite.pairs()
    if len(pairs) == 1:
        raise UserError(
            "compare needs two sides. Give a second model, or --target twice: "
            "--target onnxruntime==1.26.0 --target onnxruntime==1.27.0."
        )
    if len(pairs) > 2:
        names = [f"{workload.name} on {target.name}" for workload, target in pairs]
        raise UserError(
            f"{source} has {len(pairs)} sides ({some(names)}). Pick two with --only and --target."
        )
    return pairs[0], pairs[1]


def _named_apart(old: "Series", new: "Series") -> tuple["Series", "Series"]:
    """Two files with one stem, such as main/net.onnx and branch/net.onnx, get their folders' names too."""
    from ..engine.suite.names import source_names

    (first, old_target), (second, new_target) = old, new
    if first.name != second.name or not first.model or not second.model or first.model == second.model:
        return old, new
    names = source_names([first.model, second.model])
    first, second = (w.model_copy(update={"name": n}) for w, n in zip((first, second), names, strict=True))
    return (first, old_target), (second, new_target)
