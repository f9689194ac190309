"""Telling each destination, once, what is new or over, and telling a monitor that nightlap is alive."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import httpx
from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from ..dashboards.message import News, alert_body, alert_title, dashboard_lines
from ..dashboards.served import served_url
from ..engine.core.errors import UserError
from ..engine.core.files import write_atomically
from ..engine.core.home import FORMAT_VERSION, Home, refuse_newer
from ..engine.core.records.base import FormatVersion, new_id
from ..engine.core.text import redact
from ..engine.suite.settings import Alerts
from ..warehouse.checks.verdict import Concern, Verdict
from ..warehouse.findings.finding import Finding

_TIMEOUT_SECONDS = 60
# A URL may hold commas of its own, so one separates only where a new scheme follows.
_BETWEEN_URLS = re.compile(r"[\s,]+(?=[A-Za-z][\w+-]*://)")
_ASSET = AppriseAsset(
    app_id="nightlap", app_desc="nightlap", app_url="", image_url_mask="", image_url_logo=""
)

Told = dict[str, Literal["open", "recovered"]]
"""By a finding's id, or a concern's key."""


@dataclass
class Delivery:
    """What came of one attempt. None of it holds a URL."""

    sent: list[str] = field(default_factory=list)
    """A line for each message that was delivered."""
    problems: list[str] = field(default_factory=list)
    """A line for each that wasn't, with the cause."""


class _Format(BaseModel):
    format_version: FormatVersion = FORMAT_VERSION


class _Ledger(_Format):
    """The state in which each destination last heard of each finding and concern."""

    salt: str = Field(default_factory=new_id)
    destinations: dict[str, Told] = {}
    concerns: dict[str, Concern] = {}
    """As they were announced, to be quoted when they end."""

    def told(self, url: str) -> Told:
        # A URL may hold a short password, so its key is salted and slow to guess at.
        key = hashlib.scrypt(url.encode(), salt=self.salt.encode(), n=2**14, r=8, p=1, dklen=12)
        return self.destinations.setdefault(key.hex(), {})

    def note(self, told: Told, news: News) -> None:
        told.update({each.id: "open" if each.state == "open" else "recovered" for each in news.findings})
        for concern in news.begun:
            told[concern.key] = "open"
            self.concerns[concern.key] = concern.model_copy(update={"text": redact(concern.text)})
        for concern in news.ended:
            del told[concern.key]
            if not any(concern.key in other for other in self.destinations.values()):
                del self.concerns[concern.key]


def send_alerts(
    home: Home, findings: Sequence[Finding], alerts: Alerts, verdict: Verdict | None = None
) -> Delivery:
    """Send each destination one message with what it hasn't heard. This never raises.

    `findings` are all of those on file, worst first, so that a failed delivery is made up for next time.
    """
    return _deliver(home, alerts, lambda ledger, told: _news(findings, verdict, ledger, told))


def announce_failure(home: Home, alerts: Alerts, why: str) -> Delivery:
    """Say, once, that there is no verdict. The next one that is sent says that this has ended."""
    text = f"The results couldn't be checked and published, so nothing is being watched: {why}"
    failure = Concern(key="publish", level="failing", text=text)
    return _deliver(home, alerts, lambda _, told: News(begun=[] if failure.key in told else [failure]))


def ping_heartbeat(alerts: Alerts, delivery: Delivery) -> None:
    if not (url := _heartbeat_url(alerts)):
        return
    try:
        httpx.get(url, timeout=_TIMEOUT_SECONDS, follow_redirects=True).raise_for_status()
    except httpx.HTTPStatusError as error:
        delivery.problems.append(f"The heartbeat URL answered with HTTP {error.response.status_code}.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = _without_secrets(str(error), url).rstrip(".") or type(error).__name__
        delivery.problems.append(f"Couldn't reach the heartbeat URL: {cause}.")
    else:
        delivery.sent.append("Pinged the heartbeat URL.")


def check_destinations(alerts: Alerts) -> list[str]:
    """Name the destinations, and refuse a URL that nothing could ever be sent to. No request is made."""
    names = [_Destination.at(number, url).name for number, url in enumerate(alert_urls(alerts), 1)]
    if (url := _heartbeat_url(alerts)) and not re.fullmatch(r"https?://[^/\s]+(/\S*)?", url, re.IGNORECASE):
        raise UserError(
            "The heartbeat URL must be one http:// or https:// address. "
            "Fix it in the suite's [alerts] heartbeat_url or in NIGHTLAP_HEARTBEAT_URL."
        )
    return [*names, "the heartbeat URL"] if url else names


def send_test(alerts: Alerts) -> Delivery:
    """Send every destination a message, and ping the heartbeat. The record of sent alerts is untouched."""
    delivery = Delivery()
    links = dashboard_lines(alerts.report_url, served_url(Home.locate()))
    for number, url in enumerate(alert_urls(alerts), 1):
        body = (
            f"Alerts from nightlap arrive here. This one says nothing about your models.\n\n{links}".strip()
        )
        _Destination.at(number, url).send("nightlap: test message", body, NotifyType.INFO, delivery)
    ping_heartbeat(alerts, delivery)
    return delivery


def alert_urls(alerts: Alerts) -> list[str]:
    listed = [*alerts.urls, *_BETWEEN_URLS.split(os.environ.get("NIGHTLAP_ALERT_URLS", ""))]
    return list(dict.fromkeys(filter(None, (url.strip(" \t\r\n,") for url in listed))))


def _heartbeat_url(alerts: Alerts) -> str:
    return (os.environ.get("NIGHTLAP_HEARTBEAT_URL") or alerts.heartbeat_url or "").strip()


def _news(findings: Sequence[Finding], verdict: Verdict | None, ledger: _Ledger, told: Told) -> News:
    concerns = verdict.concerns if verdict else []
    grave = [each for each in concerns if each.level in ("failing", "late")]
    problems = [each for each in grave if not each.finding_id and not each.ad_hoc]
    apart = {each.finding_id for each in grave if not each.agent}
    silent = [
        each for each in findings if (each.kind, each.state) == ("stale", "open") and each.id not in apart
    ]
    announced = [each for key, each in ledger.concerns.items() if key in told]
    # An agent's crash, its lateness and its stale series are one incident, told by whichever comes first.
    known = {each.agent for each in announced if each.agent}
    known |= {each.agent for each in silent if told.get(each.id) == "open"}
    repeats = {each.id for each in silent if each.agent in known}
    lasting = {each.key for each in problems}
    missing = {each.agent for each in problems if each.agent} | {each.agent for each in silent}
    return News(
        findings=[
            each
            for each in findings
            if each.state == ("recovered" if told.get(each.id) == "open" else "open")
            and each.id not in repeats
        ],
        begun=[each for each in problems if each.key not in told and each.agent not in known],
        ended=[
            each for each in announced if verdict and each.key not in lasting and each.agent not in missing
        ],
        standing=verdict.title if verdict and verdict.tone != "good" else None,
    )


def _deliver(home: Home, alerts: Alerts, news_for: Callable[[_Ledger, Told], News]) -> Delivery:
    delivery = Delivery()
    if not (urls := alert_urls(alerts)):
        return delivery
    try:
        path = home.create().root / "alerts" / "sent.json"
        path.parent.mkdir(exist_ok=True)
        with FileLock(path.with_name(".lock")):
            ledger = _read_ledger(path, delivery)
            for number, url in enumerate(urls, 1):
                told = ledger.told(url)
                if _tell(home, number, url, news := news_for(ledger, told), alerts, delivery):
                    ledger.note(told, news)
                    write_atomically(path, ledger.model_dump_json(indent=1))
    except Exception as error:  # The night's results stand whatever becomes of its alerts.
        delivery.problems.append(f"Alerts stopped short: {redact(str(error))}")
    return delivery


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


def _tell(home: Home, number: int, url: str, news: News, alerts: Alerts, delivery: Delivery) -> bool:
    """True if there was news, and it was delivered."""
    try:
        destination = _Destination.at(number, url)
    except UserError as error:
        delivery.problems.append(str(error))
        return False
    if not news:
        return False
    title = alert_title(news)
    body = alert_body(news, home, alerts.report_url, destination.service.body_maxlen - len(title))
    tone = NotifyType.FAILURE if news.is_bad else NotifyType.WARNING if news.standing else NotifyType.SUCCESS
    return destination.send(title, body, tone, delivery, "It will be tried again next time.")


@dataclass(frozen=True)
class _Destination:
    name: str
    url: str
    service: NotifyBase

    @classmethod
    def at(cls, number: int, url: str) -> "_Destination":
        service = Apprise.instantiate(url, asset=_ASSET)
        if service is None:
            raise UserError(
                f"Alert URL {number} isn't one that Apprise can read, so nothing can be sent to it. "
                "Fix it in the suite's [alerts] urls or in NIGHTLAP_ALERT_URLS."
            )
        # Apprise waits 4 s unless the URL says otherwise, and a slow hook would get each message again.
        for limit in ("socket_connect_timeout", "socket_read_timeout"):
            if getattr(service, limit) == getattr(type(service), limit):
                setattr(service, limit, float(_TIMEOUT_SECONDS))
        return cls(f"alert URL {number} ({service.service_name})", url, service)

    def send(self, title: str, body: str, tone: NotifyType, delivery: Delivery, outlook: str = "") -> bool:
        seconds = max(self.service.socket_read_timeout, _TIMEOUT_SECONDS)
        with Apprise(self.service, asset=_ASSET).notify(
            body, title, tone, body_format=NotifyFormat.TEXT, timeout=seconds
        ) as result:
            if result:
                delivery.sent.append(f'Sent "{title}" to {self.name}.')
            else:
                cause = next((entry.message for entry in result.logs()), "it gave no answer in time")
                cause = _without_secrets(cause, self.url).rstrip(".")
                delivery.problems.append(f"Couldn't deliver to {self.name}: {cause}. {outlook}".rstrip())
            return bool(result)


def _without_secrets(text: str, url: str) -> str:
    """Services keep tokens in any part of a URL, and may quote them in an error."""
    for part in re.findall(r"[^/:@?&=,]{6,}", url.partition("://")[2]):
        text = text.replace(part, "***")
    return redact(text)
