"""From a suite's TOML to a `Suite`."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from cronsim import CronSim, CronSimError

from ..core.errors import UserError, suggest
from ..core.text import decode
from .errors import checked, refuse_unknown_keys
from .names import matches
from .settings import Alerts, Deadlines, Detection, Exclusion, Schedule, Timing, time_zone
from .suite import Series, Suite
from .sweeps import MOST_POINTS, Named, expand_target, expand_workload
from .target import DEFAULT_TARGET, Target, parse_target
from .workload import Workload

BUILTIN = Path(__file__).with_name("builtin.toml")
MOST_SERIES = 50_000

_KEYS = {"name", "workload", "target", "exclude", "timing", "schedule", "deadlines", "detection", "alerts"}


def load_suite(path: Path) -> Suite:
    return parse_suite(read_toml(path), path.absolute().parent, str(path))


def parse_suite(data: Mapping[str, Any], root: Path, origin: str) -> Suite:
    """Paths resolve against `root`. `origin` names the file in errors, and its stem names the suite."""
    refuse_unknown_keys(data, _KEYS, origin)
    timing = checked(Timing, data.get("timing", {}), f"{origin}, [timing]")
    workloads = [_with_timing(w, timing) for w in _expand(data, "workload", expand_workload, root, origin)]
    if not workloads:
        raise UserError(f"{origin} has no workload. Add a [[workload]] table with a name and a model.")
    targets = _expand(data, "target", expand_target, root, origin) or [parse_target(DEFAULT_TARGET)]
    name = data.get("name", Path(origin).stem)
    if not isinstance(name, str) or not name:
        raise UserError(f"{origin}: name must be text in quotes.")
    return Suite(
        name=name,
        source=origin,
        root=None if root == BUILTIN.parent else root,
        path=os.path.normpath(Path(origin).absolute()),
        series=_series(data, workloads, targets, origin),
        schedule=_schedule(data.get("schedule", {}), f"{origin}, [schedule]"),
        deadlines=checked(Deadlines, data.get("deadlines", {}), f"{origin}, [deadlines]"),
        detection=checked(Detection, data.get("detection", {}), f"{origin}, [detection]"),
        alerts=checked(Alerts, data.get("alerts", {}), f"{origin}, [alerts]"),
    )


def _tables(data: Mapping[str, Any], key: str, origin: str) -> Iterator[tuple[Mapping[str, Any], str]]:
    """Each `[[key]]` table, with the words that locate it in an error."""
    tables = data.get(key, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UserError(f"{origin}: start each {key} with a line  [[{key}]]  in double brackets.")
    for number, table in enumerate(tables, start=1):
        yield table, f'{origin}, {key} "{table["name"]}"' if "name" in table else f"{origin}, {key} {number}"


def _expand(
    data: Mapping[str, Any],
    key: str,
    expand: Callable[[Mapping[str, Any], Path, str], Iterable[Named]],
    root: Path,
    origin: str,
) -> list[Named]:
    points = (point for table, where in _tables(data, key, origin) for point in expand(table, root, where))
    items = list(islice(points, MOST_POINTS + 1))
    if len(items) > MOST_POINTS:
        raise UserError(f"{origin} sweeps to more than {MOST_POINTS:,} {key}s, the limit. Split the suite.")
    names = Counter(item.name for item in items)
    for item in items:
        if names[item.name] > 1:
            raise UserError(f'{origin}: two {key}s are called "{item.name}". Give each a name of its own.')
        if item.was in names and item.was != item.name:
            raise UserError(f'{origin}: "{item.name}" was "{item.was}", which is still a {key}. Remove one.')
    return items


def _with_timing(workload: Workload, timing: Timing) -> Workload:
    own = workload.timing.model_dump(exclude_unset=True)
    return workload.model_copy(update={"timing": timing.model_copy(update=own)})


def _series(
    data: Mapping[str, Any], workloads: Sequence[Workload], targets: Sequence[Target], origin: str
) -> tuple[Series, ...]:
    if (count := len(workloads) * len(targets)) > MOST_SERIES:
        raise UserError(f"{origin} makes {count:,} series; the limit is {MOST_SERIES:,}. Split the suite.")
    excluded: set[tuple[str, str]] = set()
    for table, where in _tables(data, "exclude", origin):
        rule = checked(Exclusion, table, where)
        workload_names = _matching(rule.workload, workloads, f"{where}: no workload")
        target_names = _matching(rule.target, targets, f"{where}: no target")
        excluded |= {(workload, target) for workload in workload_names for target in target_names}
    series = tuple((w, t) for w in workloads for t in targets if (w.name, t.name) not in excluded)
    if not series:
        raise UserError(f"{origin}: the [[exclude]] tables leave nothing to measure. Narrow their patterns.")
    return series


def _matching(pattern: str, items: Sequence[Named], lack: str) -> list[str]:
    names = [item.name for item in items]
    if found := [name for name in names if matches(pattern, name)]:
        return found
    raise UserError(f'{lack} matches "{pattern}". {suggest(pattern, names)}')


def _schedule(data: object, where: str) -> Schedule:
    schedule = checked(Schedule, data, where)
    time_zone(schedule.timezone, where)
    try:
        if len(schedule.cron.split()) != 5:
            raise CronSimError("it needs five fields")
        CronSim(schedule.cron, datetime.now(UTC))
    except CronSimError as error:
        fix = 'Write minute, hour, day, month and weekday: "0 2 * * *" is 02:00 each night.'
        raise UserError(f'{where}: cron "{schedule.cron}" is wrong ({error}). {fix}') from None
    return schedule


_HINTS = {
    "[\u201c\u201d\u2018\u2019]": "It has curly quotes: type straight ones.",
    "[\u00a0\u200b\u202f]": "It has a non-breaking or invisible space: type a plain one.",
    r'"[^"]*\\': "A backslash in double quotes starts an escape: write paths with /.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*(?!true|false)([A-Za-z./~]|\d+\.\d+\.)": "Put text in quotes.",
}


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} isn't valid TOML: {error}.{_hint(text, str(error))}") from None
    except RecursionError:
        raise UserError(f"{path} nests lists or tables too deeply to be a suite.") from None


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise UserError(f"There is no suite at {path}. `nightlap init` writes a starter.") from None
    except OSError as error:
        raise UserError(f"Can't read the suite {path}: {error.strerror}.") from None
    return re.sub(r"\r\n?", "\n", decode(content))


def _hint(text: str, message: str) -> str:
    """The likely fix for the line that the parser names. The line isn't quoted: it may hold a secret."""
    number = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    return next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line)), "")
