"""What the node says at its foot."""

from .editing import Outcome
from .request import Request


def write_report(request: Request, outcome: Outcome) -> str:
    report = f"Family: {request.settings.family}."
    if outcome.unchanged:
        which = " in item " + ", ".join(str(i + 1) for i in outcome.unchanged) if len(outcome.images) > 1 else ""
        report += f" Next to nothing changed{which}. Raise strength to 1.3 or more, and name the new subject in prompt."
    return report
