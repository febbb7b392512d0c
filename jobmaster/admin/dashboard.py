"""What the app's index page shows."""

from typing import Any

from django.http import HttpRequest
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

from jobmaster.admin import charts
from jobmaster.admin.pages import can_see_jobs, chosen_cluster, cluster_context
from jobmaster.monitoring import health
from jobmaster.queries import overview, statistics

_PERIODS = {"hour": _("Last hour"), "day": _("Last day"), "week": _("Last week")}


def dashboard(request: HttpRequest) -> dict[str, Any] | None:
    if not can_see_jobs(request):
        return None
    cluster = chosen_cluster(request)
    period = request.GET.get("period", "")
    period = period if period in statistics.PERIODS else "hour"
    found = health.check(cluster.name, language=get_language())
    context = cluster_context(cluster) | {"health": found, "period": period, "periods": _PERIODS}
    if health.unreachable(found):
        return context
    data = overview.overview(cluster, period)
    return context | {"overview": data, "charts": charts.charts(data["statistics"])}
