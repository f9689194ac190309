"""The commands and flags that the command line really has."""

import re

from nightlap.cli.main import make_app


def commands(app=None, prefix=""):
    """Each command's flags, by the words that call it."""
    app, found = app or make_app(), {}
    for name in app:
        if not name.startswith("-"):
            arguments = app[name].assemble_argument_collection()
            flags = {flag for argument in arguments if argument.show for flag in _flags(argument)}
            found |= {prefix + name: sorted(flags)} | commands(app[name], f"{prefix}{name} ")
    return found


def _flags(argument):
    is_keyword = argument.field_info.kind is argument.field_info.KEYWORD_ONLY
    return [name for name in argument.parameter.name if is_keyword and re.fullmatch(r"--[\w-]+", name)]
