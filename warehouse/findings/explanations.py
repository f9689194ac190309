"""What an agent's search found overnight, joined to the finding that it explains."""

import json

from duckdb import DuckDBPyConnection

from ...engine.core.records.explanation import Explanation
from ...engine.core.text import redact
from ...engine.diagnosis.messages import best_remedy, blame_sentence, outcome_sentence, reproducer_sentence
from .finding import Finding

# A race may take some nights to be decided, so the search may be of a later measurement of the same build.
_QUERY = """
    WITH searched AS (
        SELECT explanation, explanation ->> 'measurement_id' AS measurement_id
        FROM (SELECT unnest(explanations) AS explanation FROM stored.explanations)
    )
    SELECT first.measurement_id, arg_min(explanation, explained.measured_at)
    FROM searched
    JOIN stored.measurements AS explained USING (measurement_id)
    JOIN stored.measurements AS first USING (workload, target, agent, build_id)
    WHERE first.measurement_id IN (SELECT unnest(from_json(?, '["VARCHAR"]')))
        AND CASE WHEN first.median_ms IS NULL THEN first.measurement_id = explained.measurement_id
            ELSE explained.median_ms IS NOT NULL AND explained.measured_at >= first.measured_at END
    GROUP BY ALL
"""


def is_explainable(finding: Finding) -> bool:
    is_slowdown = finding.kind == "regression" and finding.metric == "median_ms"
    return is_slowdown or finding.kind in ("wrong_output", "broken")


def with_explanations(db: DuckDBPyConnection, findings: list[Finding]) -> list[Finding]:
    wanted = {
        finding.id: finding.measurement_id
        for finding in findings
        if is_explainable(finding) and finding.cause not in ("model", "machine") and not finding.undecided
    }
    found = dict(db.execute(_QUERY, [json.dumps(list(wanted.values()))]).fetchall()) if wanted else {}
    return [
        finding.but(explanation=Explanation.model_validate_json(text))
        if (text := found.get(wanted.get(finding.id)))
        else finding
        for finding in findings
    ]


def explanation_words(finding: Finding) -> dict[str, str | None]:
    """The blame, the best remedy with its lines for the suite, and the reproducer. None for what is lacking.

    Where there was a search, `remedy` always says what came of it.
    """
    found = finding.explanation
    if not found:
        return dict.fromkeys(("blame", "remedy", "remedy_lines", "reproducer"))
    where, best = f"on the agent {finding.agent}", best_remedy(found)
    is_open = found.stopped or found.problem == "none"
    again = f" To search again, run `{found.command}` {where}."
    words = {
        "blame": blame_sentence(found),
        "remedy": outcome_sentence(found) + (again if is_open else ""),
        "remedy_lines": best and best.suite,
        "reproducer": found.reproducer and reproducer_sentence(found.reproducer, where),
    }
    return {key: redact(text) if text else None for key, text in words.items()}


def explanation_lines(finding: Finding) -> list[tuple[str, str]]:
    """Each with its label, for the surfaces that are text."""
    words = explanation_words(finding)
    labels = {
        "blame": "Blame",
        "remedy": "Remedy",
        "remedy_lines": "In the suite",
        "reproducer": "Reproducer",
    }
    return [(label, text) for key, label in labels.items() if (text := words[key])]
