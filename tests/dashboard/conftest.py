import re

import pytest

from nightlap.dashboards.report import write_report
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.machine import Device
from nightlap.warehouse.checks.check import check
from support.browser import chromium
from support.nights import HOSTILE, store_night, upgraded_encoder
from support.records import build, measurement, night

LAST_NIGHT = 11


def measured_on(number):
    """One lost race, one crash that passed, one wrong output, a sweep, and a GPU agent that falls silent."""
    opencv = {"target": "opencv", "build": build("5.1.0.95", runtime="opencv")}
    yield upgraded_encoder(number)
    if number == 3:
        yield measurement(status="crashed", reason="It died of SIGSEGV.", **opencv)
    else:
        yield measurement(26.0, **opencv)
    yield measurement(0.5, workload=HOSTILE)
    if number == LAST_NIGHT:
        yield measurement(workload=HOSTILE, status="mismatch", reason="<img src=x> is off by 3.", **opencv)
    else:
        yield measurement(0.51, workload=HOSTILE, **opencv)
    for form, cost_ms in (("native", 0.02), ("int8", 0.005)):
        for hidden in (32, 128, 1024):
            yield measurement(cost_ms * hidden, workload=f"rnn[form={form},hidden={hidden}]")
    if number < 6:
        device = Device(name="llvmpipe", software=True)
        yield measurement(1.3, target="webgpu", agent="gpu", build=build(device="webgpu"), device=device)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The report of twelve eventful nights."""
    home = Home.locate(tmp_path_factory.mktemp("eventful"))
    for number in range(LAST_NIGHT + 1):
        store_night(home, number, *measured_on(number), source="suite.toml")
    check(home, night(LAST_NIGHT))
    return write_report(home, now=night(LAST_NIGHT))


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a report from disk. The test fails if the page logs anything or requests anything."""
    contexts, noise = [], []

    def open_page(path, address="", opened_at=None, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error.stack))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or noise.append(request.url))
        # By default the report is opened as soon as it was written.
        written_at = re.search(r'"written_at":(\d+)', path.read_text())[1]
        page.clock.install(time=opened_at or int(written_at))
        page.goto(f"{path.as_uri()}#/{address}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert noise == []
