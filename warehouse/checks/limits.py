"""The gate's two limits, which `gate.toml` in the home may change."""

import tomllib

from pydantic import Field, ValidationError

from ...engine.core.errors import suggest
from ...engine.core.home import Home
from ...engine.core.text import decode
from ...engine.suite.settings import Table


class Limits(Table):
    min_runs: int = Field(3, ge=1)
    """Three is the fewest runs whose median ignores one outlier."""
    max_noise: float = Field(0.5, gt=0, allow_inf_nan=False)
    """Identical processes on a shared VM differ by 5-15%, so this is far above ordinary noise."""


def read_limits(home: Home) -> tuple[Limits, list[str]]:
    """The limits, and warnings. A mistake in the file mustn't keep a night from being stored."""
    path = home.root / "gate.toml"
    try:
        return Limits.model_validate(tomllib.loads(decode(path.read_bytes()))), []
    except FileNotFoundError:
        return Limits(), []
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        unknown = f'there is no key "{key}". {suggest(key, Limits.model_fields)}'
        problem = f"{key}: {first['msg']}." if key in Limits.model_fields else unknown
    except (OSError, ValueError, RecursionError) as error:
        problem = f"{error}."
    return Limits(), [f"{path} was ignored, and the default limits apply: {problem}"]
