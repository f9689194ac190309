"""The task of the flow `nightly` that explains what the night found."""

from time import monotonic

from prefect import get_run_logger

from ..engine.core.records.explanation import Explanations
from ..engine.diagnosis.messages import blame_sentence, outcome_sentence
from ..engine.diagnosis.overnight import explain_night
from ..engine.measure.steps import Pipeline
from .local_run import local_run
from .states import step


@step("explain new faults", problem=lambda problem: problem)
def explain(night: Pipeline) -> str | None:
    """Returns why explaining broke down, if it did: that mustn't fail a night, or keep its results back."""
    local, began = local_run.get(), monotonic()
    # The agents of `nightlap run` take turns ahead of one alert, so they share one limit.
    limit_seconds = night.suite.deadlines.explain_seconds - (local.explained_seconds if local else 0)
    if not (night.suite.deadlines.explain_seconds and night.store) or night.suite.ad_hoc:
        return None
    try:
        for found in explain_night(night, limit_seconds):
            night.store(Explanations(run_id=night.run_id, explanations=found))
            for each in found[:1]:
                words = " ".join(filter(None, [blame_sentence(each), outcome_sentence(each)]))
                get_run_logger().info("%s on %s: %s", each.workload, each.target, words)
    except Exception as error:
        return f"New faults couldn't be explained: {error!r}"
    finally:
        if local:
            local.explained_seconds += monotonic() - began
    return None
