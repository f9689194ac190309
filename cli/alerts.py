"""`nightlap alerts`: where alerts go, and whether they get there."""

from pathlib import Path

from ..engine.core.errors import UserError
from ..engine.core.statuses import EXIT_FAILED, EXIT_OK
from .options import Flag, JsonOption
from .render.output import out, print_json, print_problems


def command(suite: Path | None = None, /, *, test: Flag = False, json: JsonOption = False) -> int:
    """Check the destinations in a suite's [alerts] and in the environment.

    Parameters
    ----------
    suite
        A suite file. Without one, only NIGHTLAP_ALERT_URLS and NIGHTLAP_HEARTBEAT_URL count.
    test
        Send each a test message, and ping the heartbeat URL. Exits 1 if one doesn't get through.
    """
    from ..engine.suite.loading import load_suite
    from ..engine.suite.settings import Alerts
    from ..tasks.alerts import Delivery, check_destinations, send_test

    alerts = load_suite(suite).alerts if suite else Alerts()
    if not (destinations := check_destinations(alerts)):
        raise UserError(
            "Alerts have nowhere to go. Name a suite with urls under [alerts], or set NIGHTLAP_ALERT_URLS."
        )
    delivery = send_test(alerts) if test else Delivery()
    if json:
        print_json({"destinations": destinations, "sent": delivery.sent, "problems": delivery.problems})
    elif test:
        for line in delivery.sent:
            out.print(line)
        print_problems(delivery.problems)
    else:
        out.print(f"Alerts go to {', '.join(destinations)}. Nothing was sent: --test tries each.")
    return EXIT_FAILED if delivery.problems else EXIT_OK
