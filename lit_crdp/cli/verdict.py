"""How a command ends: its result as JSON, and whether that passes --fail_under."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lit_crdp.errors import BelowTheBar, Collapsed

Summary = Mapping[str, Any]
ByRadius = Callable[[Summary], Mapping[Any, float]]


@dataclass(frozen=True)
class Bar:
    """What --fail_under asks for. `by_radius` finds the certified or attacked accuracies in a summary."""

    share: float
    figure: str
    by_radius: ByRadius

    def shortfall(self, summary: Summary) -> str | None:
        """A figure that is missing passes no bar."""
        figures = self.by_radius(summary)
        if not figures or summary.get("out_of_reach"):
            return f"There is no {self.figure} accuracy{' at some radius' * bool(figures)}"
        radius = min(figures, key=figures.__getitem__)
        if figures[radius] >= self.share:
            return None
        threat = f"{summary['norm']} radius {float(radius):.4g}"
        return f"The {self.figure} accuracy at {threat} is {figures[radius]:.1%}"


def check_result(document: Summary, bar: Bar | None) -> None:
    """Of several noise scales, one must pass at every radius."""
    summaries = document.get("scales", [document])
    if all(summary.get("status") == "collapsed" for summary in summaries):
        raise Collapsed(summaries[0]["reason"])
    if bar and all(shortfalls := list(map(bar.shortfall, summaries))):
        raise BelowTheBar(f"{shortfalls[0]}, and --fail_under is {bar.share:.1%}.")


def as_json(document: Any) -> str:
    """JSON has no NaN or infinity, so those become null."""
    return json.dumps(json.loads(json.dumps(document, default=str), parse_constant=lambda _: None), indent=2)
