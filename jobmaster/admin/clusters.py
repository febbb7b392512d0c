"""Clusters: their settings, the progress of a migration, and the retention purges."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import quote
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from jobmaster.admin.cluster_forms import ClusterForm, PurgeForm
from jobmaster.admin.pages import Pages, can, cluster_named, errors_as_messages, outages, require
from jobmaster.conf import get_settings
from jobmaster.models import Cluster
from jobmaster.process.connections import DATABASE_ERRORS
from jobmaster.queries import upkeep
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.upkeep import cluster_rules, purge_jobs
from jobmaster.values.durations import format_duration

# More than this is handed to the coordinators.
PURGED_IN_A_REQUEST = 2000
_MOST_COUNTED = 50_000
_NEED_PURGE_PERMISSION = ("mode", "migrate_to", "archive_to", "retention_ttl")


def _spelt(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(str(priority.label) for priority in value) or "none"
    return format_duration(value) if isinstance(value, timedelta) else "none" if value is None else str(value)


def _effective(field: str) -> Callable[[Any, Cluster], str]:
    """A read-only field that shows what holds, which is not the row's value if the settings have the key."""

    @admin.display(description=Cluster._meta.get_field(field).verbose_name)  # type: ignore[union-attr]
    def show(self: Any, row: Cluster) -> str:
        value = _spelt(getattr(clusters.resolve([row])[row.name], field))
        is_fixed = field in get_settings().clusters.get(row.name, {})
        return format_html('{} <span class="jm-quiet">(in the settings)</span>', value) if is_fixed else value

    return show


class ClusterAdmin(Pages):
    form = ClusterForm
    change_form_template = "jobmaster/cluster.html"
    list_display = [
        "name",
        "effective_mode",
        "database",
        "effective_retention_ttl",
        "effective_archive_to",
        "migration",
    ]
    actions = ["purge_expired", "purge_older"]

    class Media:
        css = {"all": ["jobmaster/admin.css"]}

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("<path:name>/purge-expired/", self.purge_expired_page, "purge_expired"),
            self.route("<path:name>/purge-older/", self.purge_older_page, "purge_older"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cluster]:
        return super().get_queryset(request).using(clusters.home_database())

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Cluster]) -> None:
        """One by one, because Cluster.delete() refuses to strand work."""
        for row in queryset:
            row.delete()

    def has_delete_permission(self, request: HttpRequest, obj: Cluster | None = None) -> bool:
        return super().has_delete_permission(request, obj) and not (obj and obj.name in get_settings().clusters)

    def get_fields(self, request: HttpRequest, obj: Cluster | None = None) -> list[Any]:
        fixed = set(get_settings().clusters.get(obj.name, {}) if obj else ())
        fixed |= set() if self.has_purge_permission(request) else set(_NEED_PURGE_PERMISSION)
        if not obj:
            return ["name", *(field for field in clusters.ROW_FIELDS if field not in fixed)]
        fixed |= set() if self.has_change_permission(request, obj) else set(clusters.ROW_FIELDS)
        shown = [f"effective_{name}" if name in fixed else name for name in clusters.ROW_FIELDS]
        return ["name", "database", *shown, *["as_opened"] * self.has_change_permission(request, obj)]

    def get_readonly_fields(self, request: HttpRequest, obj: Cluster | None = None) -> list[str]:
        return ["name", "database", *(f"effective_{field}" for field in clusters.ROW_FIELDS)] if obj else []

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, needed, protected = super().get_deleted_objects(objs, request)
        for row in objs:
            try:
                cluster_rules.validate_deletion(row)
            except ValidationError as error:
                protected += error.messages
        return deleted, counts, needed, protected

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if row := kwargs.get("obj"):
            cluster = clusters.get(row.name)
            context["cluster"] = cluster
            try:
                context |= {"migration": upkeep.migration(cluster), "purges": upkeep.purges(cluster)}
            except DATABASE_ERRORS as error:
                for cause in outages(request, error):
                    messages.error(request, cause)
        return super().render_change_form(request, context, *args, **kwargs)

    def database(self, row: Cluster) -> str:
        return clusters.resolve([row])[row.name].database

    def migration(self, row: Cluster) -> str:
        cluster = clusters.resolve([row])[row.name]
        try:
            left = upkeep.migration(cluster)
        except DATABASE_ERRORS:
            return f"to {cluster.migrate_to}: the database {cluster.database!r} cannot be read"
        if not left:
            return "-"
        jobs = f"{left['to_forward'] + left['draining'] + left['in_transit']:,}{'+' * left['capped']}"
        return f"to {left['to']}: " + (
            "done" if left["done"] else f"{jobs} jobs and {left['schedules']} schedules left"
        )

    def has_purge_permission(self, request: HttpRequest) -> bool:
        return can(request, "purge_job")

    @admin.action(description=_("Purge expired jobs"), permissions=["purge"])
    def purge_expired(self, request: HttpRequest, rows: QuerySet[Cluster]) -> HttpResponse | None:
        return self._to_page(request, rows, "cluster_purge_expired")

    @admin.action(description=_("Purge finished jobs older than…"), permissions=["purge"])
    def purge_older(self, request: HttpRequest, rows: QuerySet[Cluster]) -> HttpResponse | None:
        return self._to_page(request, rows, "cluster_purge_older")

    def _to_page(self, request: HttpRequest, rows: QuerySet[Cluster], name: str) -> HttpResponse | None:
        if len(rows) != 1:
            messages.warning(request, "Purge one cluster at a time.")
            return None
        return HttpResponseRedirect(self.url(name, rows[0].name))

    def purge_expired_page(self, request: HttpRequest, name: str) -> HttpResponse:
        require(self.has_purge_permission(request))
        cluster = cluster_named(name)
        if not (selection := purge_jobs.expired(cluster)):
            messages.warning(request, f"Nothing expires in {name}: it has no retention TTL.")
            return self._to_cluster(cluster)
        return self._purge(request, "Purge expired jobs", cluster, selection)

    def purge_older_page(self, request: HttpRequest, name: str) -> HttpResponse:
        require(self.has_purge_permission(request))
        cluster, form = cluster_named(name), PurgeForm(request.GET or None)
        with errors_as_messages(request):
            cluster.require_writable()
            selection = purge_jobs.older_than(cluster, *form.choice()) if form.is_valid() else None
            return self._purge(request, "Purge finished jobs older than…", cluster, selection, form)
        return self._to_cluster(cluster)

    def _purge(
        self,
        request: HttpRequest,
        title: str,
        cluster: ClusterConfig,
        selection: purge_jobs.Selection | None,
        form: forms.Form | None = None,
    ) -> HttpResponse:
        """A GET counts and asks. A POST purges."""
        if selection and request.method == "POST":
            # No job that has come of age since the count was shown.
            with suppress(ValidationError):
                before = forms.DateTimeField().to_python(request.POST.get("before")) or selection.finished_before
                selection = replace(selection, finished_before=min(before, selection.finished_before))
        count = purge_jobs.count(selection, _MOST_COUNTED + 1) if selection else 0
        is_large = count > PURGED_IN_A_REQUEST
        if not selection or request.method != "POST":
            found = {"count": min(count, _MOST_COUNTED), "capped": count > _MOST_COUNTED}
            return self.page(
                request, "purge", title, cluster=cluster, selection=selection, found=found, is_large=is_large, form=form
            )
        which = f"{', '.join(selection.statuses)}, finished before {selection.finished_before:%Y-%m-%d %H:%M:%S %Z}"
        with errors_as_messages(request):
            message = "Began a purge, which stopped part of the way"
            try:
                if is_large:
                    purge_jobs.request_purge(selection, request.user.get_username())
                    message = "Handed the purge to the coordinators"
                else:
                    message = f"Purged {sum(purge_jobs.purge(selection)):,} job(s)"
            finally:
                self.record(request, cluster, f"{message} ({which}).")
            messages.success(request, f"{message}.")
        return self._to_cluster(cluster)

    def _to_cluster(self, cluster: ClusterConfig) -> HttpResponse:
        return HttpResponseRedirect(self.url("cluster_change", quote(cluster.name)))


for _field in clusters.ROW_FIELDS:
    setattr(ClusterAdmin, f"effective_{_field}", _effective(_field))
