"""`nightlap init`: a commented starter suite."""

from pathlib import Path

from ..engine.core.errors import UserError
from ..engine.core.statuses import EXIT_OK
from .render.output import out

STARTER = Path(__file__).with_name("starter.toml")


def command(path: Path = Path("suite.toml"), /) -> int:
    """Write a starter suite that runs as it is.

    Parameters
    ----------
    path
        The file to write, or the folder for suite.toml. An existing file is never replaced.
    """
    if path.suffix != ".toml":
        path /= "suite.toml"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(STARTER.read_text())
    except (FileExistsError, NotADirectoryError) as error:
        raise UserError(
            f"{error.filename} already exists. Give another name: nightlap init other.toml"
        ) from None
    out.print(f"Wrote {path}. Add your models to it, then:  nightlap run {path}")
    return EXIT_OK
