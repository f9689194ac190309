"""From the two releases that a user names to the two targets that a bisection starts from."""

from collections.abc import Iterable

from ...suite.target import Target, parse_target


def named_ends(good: str, bad: str) -> list[Target]:
    """Those of the two that are whole targets, and not bare versions."""
    return [parse_target(text) for text in (good, bad) if not _is_bare(text)]


def fitting_targets(targets: Iterable[Target], good: str, bad: str) -> list[Target]:
    """The targets of the runtime and device that the ends name. A sweep over versions counts as one."""
    kinds = {(end.runtime, end.device) for end in named_ends(good, bad)}
    fitting = [target for target in targets if not kinds or (target.runtime, target.device) in kinds]
    return list({each.model_dump_json(exclude={"name", "was", "version"}): each for each in fitting}.values())


def end_of(base: Target, text: str) -> Target:
    """The release that `text` names, with the threads and options of `base`."""
    device = "" if base.device == "cpu" else f":{base.device}"
    end = parse_target(f"{base.runtime}=={text}{device}" if _is_bare(text) else text)
    return base.model_copy(update=end.model_dump(include={"name", "runtime", "version", "device"}))


def _is_bare(text: str) -> bool:
    return text[:1].isdigit() or text == "latest"
