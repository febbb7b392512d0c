"""The jobs of one of a project's objects, on that object's page."""

from typing import TYPE_CHECKING, Any, ClassVar

from django.contrib import admin
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils import translation

from jobmaster.admin import languages
from jobmaster.admin.pages import can, can_see_jobs
from jobmaster.process.connections import DATABASE_ERRORS
from jobmaster.queries import job_list
from jobmaster.queries.reading import SearchTooSlow
from jobmaster.queries.selection import JobFilter
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.values.text import one_line

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = object

_TAKE = 10


class JobsPanel(_ModelAdmin):
    """Put it before `ModelAdmin` among the bases. By default, order 151 has the jobs that are tagged "order:151"."""

    # A template such as "order:{obj.number}".
    job_tag: ClassVar[str | None] = None

    def get_job_tag(self, obj: models.Model) -> str:
        return self.job_tag.format(obj=obj) if self.job_tag else f"{self.opts.model_name}:{obj.pk}"

    def render_change_form(
        self,
        request: HttpRequest,
        context: dict[str, Any],
        add: bool = False,
        change: bool = False,
        form_url: str = "",
        obj: Any = None,
    ) -> HttpResponse:
        response = super().render_change_form(request, context, add, change, form_url, obj)
        if isinstance(response, TemplateResponse) and obj is not None and not add and can_see_jobs(request):
            wanted = JobFilter(tag=one_line(self.get_job_tag(obj).strip()), payloads=can(request, "view_job_payload"))
            with translation.override(language := languages.of_pages()):
                parts = [_part(cluster, wanted) for cluster in clusters.every().values()] if wanted.tag else []
            panel = {
                "page": response.resolve_template(response.template_name),
                "language": language,
                "tag": wanted.tag,
                "may_search": wanted.payloads,
                "parts": [part for part in parts if not part["listing"] or part["listing"]["jobs"]],
                "has_clusters": len(parts) > 1,
            }
            # The panel's template extends whichever the project has chosen.
            response.template_name = "jobmaster/panel.html"
            response.context_data = {**context, "jobs_panel": panel}
        return response


def _part(cluster: ClusterConfig, wanted: JobFilter) -> dict[str, Any]:
    """A cluster's database that is down must not take the object's page with it."""
    try:
        return {"cluster": cluster.name, "listing": job_list.listing(cluster, wanted, take=_TAKE, trusts_tag=True)}
    except (*DATABASE_ERRORS, SearchTooSlow):
        return {"cluster": cluster.name, "listing": None}
