"""Clusters: their settings, the progress of a migration, and the retention purges."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import quote, unquote
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from jobmaster.admin import cluster_purges, outcomes, questions
from jobmaster.admin.cluster_forms import ClusterForm, PurgeForm
from jobmaster.admin.cluster_purges import Counted
from jobmaster.admin.pages import Pages, can, can_see_jobs, cluster_named, errors_as_messages, outages, require
from jobmaster.admin.questions import Unanswered
from jobmaster.conf import get_settings
from jobmaster.models import Cluster
from jobmaster.process.connections import DATABASE_ERRORS
from jobmaster.queries import effects, states, upkeep, wording
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.upkeep import cluster_rules, purge_jobs
from jobmaster.values.durations import format_duration

_NEED_PURGE_PERMISSION = ("mode", "migrate_to", "archive_to", "retention_ttl")


def _spelt(value: object) -> str:
    if isinstance(value, tuple):
        value = ", ".join(str(priority.label) for priority in value) or None
    return format_duration(value) if isinstance(value, timedelta) else gettext("none") if value is None else str(value)


def _effective(field: str) -> Callable[[Any, Cluster], str]:
    """A read-only field that shows what holds, which is not the row's value if the settings have the key."""

    @admin.display(description=Cluster._meta.get_field(field).verbose_name)  # type: ignore[union-attr]
    def show(self: Any, row: Cluster) -> str:
        held = getattr(clusters.resolve([row])[row.name], field)
        value = states.in_words(held) if field == "mode" else _spelt(held)
        is_fixed = field in get_settings().clusters.get(row.name, {})
        return format_html('{} <span class="jm-quiet">({})</span>', value, _("in the settings")) if is_fixed else value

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
    # django-unfold's list has no link to add one without it.
    show_add_link = True

    class Media:
        css = {"all": ["jobmaster/admin.css"]}

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("<jobmaster_key:name>/purge-expired/", self.purge_expired_page, "purge_expired"),
            self.route("<jobmaster_key:name>/purge-older/", self.purge_older_page, "purge_older"),
            self.route("", self.changelist_view, "changelist"),
            *self.form_routes(),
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

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except Unanswered as asking:
            return self.ask(request, gettext("Change the retention"), asking.question, back=request.path)
        except ValidationError as error:
            # A rule that held when the form was checked, and no longer when the row was locked.
            messages.error(request, " ".join(error.messages))
            return HttpResponseRedirect(request.path)

    def save_model(self, request: HttpRequest, obj: Cluster, form: Any, change: bool) -> None:
        # A cluster that is in the settings may have jobs before it has a row.
        if change or obj.name in get_settings().clusters:
            stored = self.get_queryset(request).filter(pk=obj.pk).first() or Cluster(name=obj.name)
            old, new = (clusters.resolve([row])[obj.name] for row in (stored, obj))
            terms = cluster_purges.retention_terms(old, new)
            is_open = terms and questions.agreed(request, terms) is None
            if is_open and (question := cluster_purges.before_a_retention(old, new, terms)):
                raise Unanswered(question)
        super().save_model(request, obj, form, change)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if row := kwargs.get("obj"):
            cluster = clusters.get(row.name)
            is_default = cluster.name == get_settings().default_cluster
            context |= {"cluster": cluster, "is_default": is_default, "may_see_jobs": can_see_jobs(request)}
            try:
                context |= {"migration": upkeep.migration(cluster), "purges": upkeep.purges(cluster)}
            except DATABASE_ERRORS as error:
                for cause in outages(request, error):
                    messages.error(request, cause)
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.display(description=_("database"))
    def database(self, row: Cluster) -> str:
        return clusters.resolve([row])[row.name].database

    @admin.display(description=_("migration"))
    def migration(self, row: Cluster) -> str:
        cluster = clusters.resolve([row])[row.name]
        try:
            left = upkeep.migration(cluster)
        except DATABASE_ERRORS:
            return gettext("to %(migrate_to)s: the database '%(database)s' cannot be read") % vars(cluster)
        if not left:
            return "-"
        if left["done"]:
            return gettext("to %(to)s: done") % left
        jobs = wording.count(
            {"count": left["to_forward"] + left["draining"] + left["in_transit"], "capped": left["capped"]}
        )
        return gettext("to %(to)s: %(jobs)s jobs and %(schedules)s schedules left") % {**left, "jobs": jobs}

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
            messages.warning(request, gettext("Purge one cluster at a time."))
            return None
        return HttpResponseRedirect(self.url(name, quote(rows[0].name)))

    def purge_expired_page(self, request: HttpRequest, name: str) -> HttpResponse:
        require(self.has_purge_permission(request))
        cluster = cluster_named(unquote(name))
        if not (selection := purge_jobs.expired(cluster)):
            messages.warning(request, gettext("Nothing expires in %(name)s: it has no retention TTL.") % vars(cluster))
            return HttpResponseRedirect(self._page_of(request, cluster))
        return self._purge(request, gettext("Purge expired jobs"), selection, cluster.retention_ttl)

    def purge_older_page(self, request: HttpRequest, name: str) -> HttpResponse:
        require(self.has_purge_permission(request))
        cluster, title = cluster_named(unquote(name)), gettext("Purge finished jobs older than…")
        form = PurgeForm(request.POST or request.GET or None)
        with errors_as_messages(request):
            cluster.require_writable()
            if not form.is_valid():
                return self.ask(request, title, None, cluster=cluster, form=form)
            return self._purge(request, title, purge_jobs.older_than(cluster, *form.choice()), form.choice(), form)
        return HttpResponseRedirect(self._page_of(request, cluster))

    def _purge(
        self,
        request: HttpRequest,
        title: str,
        selection: purge_jobs.Selection,
        choice: object,
        form: PurgeForm | None = None,
    ) -> HttpResponse:
        cluster, back = selection.cluster, self._page_of(request, selection.cluster)
        terms = choice, cluster.archive_to
        if facts := questions.agreed(request, terms):
            # No job that has come of age since the count was shown.
            selection = replace(selection, finished_before=datetime.fromisoformat(facts["before"]))
        counted = Counted.of(selection)
        if not facts or counted.leaving > facts["leaving"]:
            question = cluster_purges.before_a_purge(counted, terms)
            return self.ask(request, title, question, cluster=cluster, form=form, back=back)
        with errors_as_messages(request):
            purge_jobs.archive_of(cluster)
            if counted.is_large:
                purge_jobs.request_purge(selection, request.user.get_username())
                self.record(request, cluster, lambda: f"Handed a purge to the coordinators. {counted.which}")
                messages.success(request, gettext("Handed a purge to the coordinators."))
            else:
                self._purge_now(request, counted, facts["leaving"])
        return HttpResponseRedirect(back)

    def _purge_now(self, request: HttpRequest, counted: Counted, promised: int) -> None:
        cluster, removed = counted.selection.cluster, 0
        try:
            for more in purge_jobs.purge(counted.selection):
                removed += more
        finally:
            done = {"archived" if cluster.archive_to else "deleted": removed}
            self.record(request, cluster, lambda: f"{effects.in_words(done)} {counted.which}".strip())
            outcomes.tell_of_jobs(request, done)
        kept = purge_jobs.count(counted.selection)
        outcomes.tell_of_jobs(request, {"kept": kept, "gone": max(0, promised - counted.leaving)})

    def _page_of(self, request: HttpRequest, cluster: ClusterConfig) -> str:
        has_page = self.has_view_permission(request) and self.get_queryset(request).filter(pk=cluster.name).exists()
        return self.url("cluster_change", quote(cluster.name)) if has_page else self.list_url(request)


for _field in clusters.ROW_FIELDS:
    setattr(ClusterAdmin, f"effective_{_field}", _effective(_field))
