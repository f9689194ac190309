"""Homes with a few weeks of made-up nights in them, for tests of the dashboard and alerts."""

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.records.run import ExpectedSeries
from nightlap.engine.core.records.timing import OperatorTime
from nightlap.tests.support.records import build, measurement, night, race, run
from nightlap.warehouse.findings.finding import Finding

HOSTILE = "</script><b>x"


def store_night(home, number, *measurements, **run_fields):
    """One run on each of the measurements' agents, expecting just those series."""
    for agent in {m.agent for m in measurements}:
        own = [m for m in measurements if m.agent == agent]
        expected = [ExpectedSeries(workload=m.workload, target=m.target, optional=m.optional) for m in own]
        record = run(agent=agent, started_at=night(number), expected=expected, **run_fields)
        write_bundle(home, record)
        for m in own:
            update = {"run_id": record.id, "measured_at": night(number), "ad_hoc": record.ad_hoc}
            write_bundle(home, m.model_copy(update=update))


def upgraded_encoder(number, upgrade_night=8, **fields):
    """The encoder, which loses a race by 30% when onnxruntime is upgraded."""
    upgraded = number >= upgrade_night
    median_ms = (13.0 if upgraded else 10.0) + number % 3 / 100
    return measurement(
        median_ms,
        build=build("1.27.0" if upgraded else "1.26.0"),
        operators=[
            OperatorTime(name="act", op_type="PRelu", time_ms=median_ms - 6),
            OperatorTime(name="conv", op_type="Conv", time_ms=6),
        ],
        baseline_race=race(1.3) if number == upgrade_night else None,
        **fields,
    )


def finding(id="f1", **fields):
    """An open regression of the encoder, found by a race."""
    lost = race(1.29).race
    defaults = {
        "workload": "encoder",
        "target": "ort",
        "agent": "cpu",
        "metric": "median_ms",
        "kind": "regression",
        "cause": "runtime",
        "state": "open",
        "evidence": "race",
        "ratio": lost.ratio,
        "low": lost.low,
        "high": lost.high,
        "before": 10.0,
        "after": 12.9,
        "since": night(70),
        "found_at": night(70),
        "operators": lost.operators,
        "detail": "onnxruntime 1.26.0 to 1.27.0",
    }
    return Finding(id=id, **defaults | fields)
