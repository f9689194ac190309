"""Telling each destination, once, what is new or recovered."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from ..dashboards.message import alert_body, alert_title
from ..engine.core.files import write_atomically
from ..engine.core.home import FORMAT_VERSION, Home, refuse_newer
from ..engine.core.records.base import new_id
from ..engine.core.text import redact
from ..engine.suite.settings import Alerts
from ..warehouse.findings.finding import Finding

_TIMEOUT_SECONDS = 60
# A URL may hold commas of its own, so one separates only where a new scheme follows.
_BETWEEN_URLS = re.compile(r"[\s,]+(?=[A-Za-z][\w+-]*://)")
_ASSET = AppriseAsset(
    app_id="nightlap", app_desc="nightlap", app_url="", image_url_mask="", image_url_logo=""
)

Told = dict[str, Literal["open", "recovered"]]


@dataclass
class Delivery:
    """What came of one attempt. None of it holds a URL."""

    sent: list[str] = field(default_factory=list)
    """A line for each message that was delivered."""
    problems: list[str] = field(default_factory=list)
    """A line for each that wasn't, with the cause."""


class _Format(BaseModel):
    format_version: int = FORMAT_VERSION


class _Ledger(_Format):
    """The state in which each destination last heard of each finding."""

    salt: str = Field(default_factory=new_id)
    destinations: dict[str, Told] = {}

    def told(self, url: str) -> Told:
        # A URL may hold a short password, so its key is salted and slow to guess at.
        key = hashlib.scrypt(url.encode(), salt=self.salt.encode(), n=2**14, r=8, p=1, dklen=12)
        return self.destinations.setdefault(key.hex(), {})


def send_alerts(home: Home, findings: Sequence[Finding], alerts: Alerts) -> Delivery:
    """Send each destination one message with what it hasn't heard. This never raises.

    `findings` are all of those on file, worst first, so that a failed delivery is made up for next time.
    """
    delivery = Delivery()
    if urls := _urls(alerts):
        try:
            path = home.create().root / "alerts" / "sent.json"
            path.parent.mkdir(exist_ok=True)
            with FileLock(path.with_name(".lock")):
                ledger = _read_ledger(path, delivery)
                for number, url in enumerate(urls, 1):
                    _tell(number, url, ledger.told(url), findings, alerts, delivery)
                    write_atomically(path, ledger.model_dump_json(indent=1))
        except Exception as error:  # The night's results stand whatever becomes of its alerts.
            delivery.problems.append(f"Alerts stopped short: {redact(str(error))}")
    return delivery


def _urls(alerts: Alerts) -> list[str]:
    listed = [*alerts.urls, *_BETWEEN_URLS.split(os.environ.get("NIGHTLAP_ALERT_URLS", ""))]
    return list(dict.fromkeys(filter(None, (url.strip(" \t\r\n,") for url in listed))))


def _read_ledger(path: Path, delivery: Delivery) -> _Ledger:
    if not path.exists():
        return _Ledger()
    content = path.read_bytes()
    try:
        refuse_newer(_Format.model_validate_json(content).format_version, path)
        return _Ledger.model_validate_json(content)
    except ValidationError:
        kept = path.replace(path.with_suffix(".corrupt"))
        delivery.problems.append(
            f"The record of sent alerts was corrupt, and is now {kept}. Open findings are announced again."
        )
        return _Ledger()


def _is_news(finding: Finding, told: Told) -> bool:
    was_open = told.get(finding.id) == "open"
    return finding.state == ("recovered" if was_open else "open")


def _tell(
    number: int, url: str, told: Told, findings: Sequence[Finding], alerts: Alerts, delivery: Delivery
) -> None:
    """Notify one destination, and note in `told` what it has heard."""
    service = Apprise.instantiate(url, asset=_ASSET)
    if service is None:
        delivery.problems.append(
            f"Alert URL {number} isn't one that Apprise can read, so nothing is sent to it. "
            "Fix it in the suite's [alerts] urls or in NIGHTLAP_ALERT_URLS."
        )
        return
    news = [finding for finding in findings if _is_news(finding, told)]
    if not news:
        return
    name = f"alert URL {number} ({service.service_name})"
    title = alert_title(news)
    body = alert_body(news, alerts.report_url, service.body_maxlen - len(title))
    tone = NotifyType.FAILURE if any(finding.fails_gate for finding in news) else NotifyType.SUCCESS
    with Apprise(service, asset=_ASSET).notify(
        body, title, tone, body_format=NotifyFormat.TEXT, timeout=_TIMEOUT_SECONDS
    ) as result:
        if result:
            told.update({finding.id: "open" if finding.state == "open" else "recovered" for finding in news})
            delivery.sent.append(f'Sent "{title}" to {name}.')
        else:
            cause = next((entry.message for entry in result.logs()), "it gave no answer in time")
            delivery.problems.append(
                f"Couldn't deliver to {name}: {_without_secrets(cause, url).rstrip('.')}. "
                "It will be tried again next time."
            )


def _without_secrets(text: str, url: str) -> str:
    """Services keep tokens in any part of a URL, and may quote them in an error."""
    for part in re.findall(r"[^/:@?&=,]{6,}", url.partition("://")[2]):
        text = text.replace(part, "***")
    return redact(text)
