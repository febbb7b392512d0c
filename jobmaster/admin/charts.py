"""Statistics as stacked bars on a 100 by 100 grid, for an SVG that needs no script."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal

from django.utils import dateformat, timezone
from django.utils.translation import gettext as _

from jobmaster.queries import states, wording
from jobmaster.queries.statistics import Statistics

_ROUND_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 10, 20, 30, 60, 120, 240, 600, 1200, 1800, 3600)


def charts(statistics: Statistics) -> list[dict[str, object]]:
    series, totals = statistics["series"], statistics["totals"]
    pattern = "H:i" if statistics["period"] == "hour" else "D H:i"
    times = [dateformat.format(timezone.localtime(datetime.fromisoformat(step["at"])), pattern) for step in series]
    step = wording.span(statistics["step_seconds"])

    def counts(*outcomes: Literal["succeeded", "failed", "retried"]) -> dict[str, list[float]]:
        return {outcome: [step[outcome] for step in series] for outcome in outcomes}

    waits = {
        "longest": [step["longest_wait_seconds"] for step in series],
        "mean": [step["mean_wait_seconds"] for step in series],
    }
    return [
        {
            "title": _("Throughput"),
            "figure": wording.count(totals["succeeded"]),
            "unit": _("succeeded, in bars of %(span)s") % {"span": step},
        }
        | _plot(times, counts("succeeded", "failed"), _round_count, wording.count, stacked=True),
        {
            "title": _("Failures"),
            "figure": wording.count(totals["failed"]),
            "unit": _("failed, %(count)s retried") % {"count": wording.count(totals["retried"])},
        }
        | _plot(times, counts("failed", "retried"), _round_count, wording.count, stacked=True),
        {"title": _("Waiting time"), "figure": wording.span(statistics["mean_wait_seconds"]), "unit": _("on average")}
        | _plot(times, waits, _round_seconds, wording.span, stacked=False),
    ]


def _round_count(highest: float) -> float:
    """An even number, so that the middle line is a whole one."""
    power = 10 ** math.floor(math.log10(max(highest, 1)))
    return float(next(step * power for step in (2, 4, 6, 8, 10) if step * power >= highest))


def _round_seconds(highest: float) -> float:
    return next((step for step in _ROUND_SECONDS if step >= (highest or 1)), 3600 * _round_count(highest / 3600))


def _plot(
    times: Sequence[str],
    layers: dict[str, list[float]],
    round_up: Callable[[float], float],
    spell: Callable[[float], str],
    *,
    stacked: bool,
) -> dict[str, object]:
    """Coordinates are text, which no locale gives a decimal comma."""
    steps = [dict(zip(layers, values, strict=True)) for values in zip(*layers.values(), strict=True)]
    highest = max(sum(step.values()) if stacked else max(step.values()) for step in steps)
    top, width = round_up(highest), 100 / len(steps)
    columns = []
    for index, (time, step) in enumerate(zip(times, steps, strict=True)):
        bars, floor = [], 0.0
        for kind, value in step.items():
            if value:
                # A lone failure among thousands must still show.
                height = max(100 * value / top, 1)
                bars.append({"kind": kind, "y": f"{100 - floor - height:.2f}", "height": f"{height:.2f}"})
                floor += height * stacked
        if bars:
            label = ", ".join(f"{states.in_words(kind)} {spell(value)}" for kind, value in step.items())
            columns.append({"x": f"{(index + 0.12) * width:.2f}", "bars": bars, "label": f"{time}: {label}"})
    return {
        "columns": columns,
        "width": f"{0.76 * width:.2f}",
        "kinds": list(layers),
        "scale": [spell(top), spell(top / 2), "0"],
        "times": [times[0], times[len(times) // 2], f"{times[-1]} {timezone.localtime():%Z}"],
    }
