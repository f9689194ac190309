"""nightlap compare"""

from typing import Annotated

from cyclopts import Parameter

from ..engine.core.errors import UserError
from .options import HomeOption, JsonOption
from .racing import (
    DEFAULTS,
    BudgetOption,
    MinChangeOption,
    Racing,
    status_line,
)
from .render.comparison import comparison_markdown, print_comparison
from .render.output import print_json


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
    from ..api.comparing import compare

    if json and markdown:
        raise UserError("--json and --markdown both want standard output. Give one of them.")
    with status_line() as listener:
        result = compare(
            model,
            model2,
            min_change=min_change,
            budget=budget,
            home=home,
            progress=listener,
            **measuring.flags(),
        )
    if json:
        print_json(result)
    elif markdown:
        print(comparison_markdown(result.record))
    else:
        print_comparison(result.record)
    return result.exit_status
