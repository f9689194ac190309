"""nightlap compare"""

from ..engine.core.errors import UserError
from .options import Flag, HomeOption, JsonOption
from .racing import (
    DEFAULTS,
    BudgetOption,
    MinChangeOption,
    Racing,
)
from .render.comparison import comparison_markdown, print_comparison, print_suite, suite_markdown
from .render.output import print_json
from .render.progress import status_line


def command(
    model: str,
    model2: str | None = None,
    /,
    *,
    base: str | None = None,
    strict: Flag = False,
    measuring: Racing = DEFAULTS,
    min_change: MinChangeOption = None,
    budget: BudgetOption = None,
    json: JsonOption = False,
    markdown: Flag = False,
    home: HomeOption = None,
) -> int:
    """Race two models, two targets, or a suite against a commit. Exits with 1 if the new side is slower.

    Parameters
    ----------
    model
        The baseline: an .onnx file, a test folder, a URL, or a suite.
    model2
        The new model. Leave it out and give --target twice to compare targets.
    base
        A git commit, branch or tag to take the old side from.
    strict
        Also fail if any metric is worse, the answers changed, or the race can't rule out a slowdown.
    markdown
        Print Markdown for a pull request.
    """
    from ..api.comparing import SuiteComparisonResult, compare

    if json and markdown:
        raise UserError("--json and --markdown both want standard output. Give one of them.")
    with status_line() as listener:
        result = compare(
            model,
            model2,
            base=base,
            strict=strict,
            min_change=min_change,
            budget=budget,
            home=home,
            progress=listener,
            **measuring.flags(),
        )
    if json:
        print_json(result)
    elif isinstance(result, SuiteComparisonResult):
        if markdown:
            print(suite_markdown(result, strict))
        else:
            print_suite(result, strict)
    elif markdown:
        print(comparison_markdown(result.record, strict))
    else:
        print_comparison(result.record, strict)
    return result.exit_status
