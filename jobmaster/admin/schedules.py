"""The list of schedules, and a schedule's page and form."""

import json
from datetime import datetime
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters

from jobmaster.admin import wall_times
from jobmaster.admin.pages import can, can_see_jobs, chosen_cluster, cluster_context, errors_as_messages, require
from jobmaster.admin.schedule_forms import MOMENT_FIELDS, PAYLOAD_FIELDS, ScheduleForm, zone_or_utc
from jobmaster.admin.schedule_operating import ScheduleOperating
from jobmaster.admin.wall_times import WallTimeField
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Schedule
from jobmaster.queries import schedules, wording
from jobmaster.queries.payloads import Masking
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules import timings


class ScheduleAdmin(ScheduleOperating):
    form = ScheduleForm
    change_form_template = "jobmaster/schedule.html"
    delete_confirmation_template = "jobmaster/schedule_delete.html"

    def get_urls(self) -> list[URLPattern]:
        own = [self.route("", self.list_page, "changelist"), self.route("preview/", self.preview, "preview")]
        return [*own, *super().get_urls(), *self.form_routes()]

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Schedule | None:
        return schedules.by_id(object_id)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return super().has_add_permission(request) and can(request, "enqueue_job")

    def has_change_permission(self, request: HttpRequest, obj: Schedule | None = None) -> bool:
        return super().has_change_permission(request, obj) and _is_editable(obj)

    def has_delete_permission(self, request: HttpRequest, obj: Schedule | None = None) -> bool:
        return super().has_delete_permission(request, obj) and _is_editable(obj)

    def _edits_call(self, request: HttpRequest, obj: Schedule | None) -> bool:
        may = can(request, "enqueue_job") and can(request, "view_job_payload")
        return obj is None or (may and self.has_change_permission(request, obj))

    def get_fieldsets(self, request: HttpRequest, obj: Schedule | None = None) -> Any:
        shown = ["job", "call"] if can(request, "view_job_payload") else ["job"]
        edits_call = self._edits_call(request, obj)
        call = ["job_name", *PAYLOAD_FIELDS] if edits_call else shown
        missed = ["misfire", "max_catch_up", "overlap", "singleton_key"]
        edits = edits_call or self.has_change_permission(request, obj)
        timeout = "timeout" if edits else "timeout_in_words"
        tags = ["tags"] if _shows_tags(request, obj) else []
        options = ["lane", "priority", timeout, "max_retries", "retry_delay", "expires", *tags, "monitor"]
        moments = MOMENT_FIELDS if edits else ["starts", "ends"]
        opened = ["as_opened"] if obj and edits else []
        return [
            (None, {"fields": ["name", *call, "cluster", "status"]}),
            (_("Timing"), {"fields": ["cron", "match_both_days", "every", "time_zone", *moments, *opened]}),
            (_("Missed and overlapping runs"), {"fields": missed, "classes": ["collapse"]}),
            (_("Options of its jobs"), {"fields": options, "classes": ["collapse"]}),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: Schedule | None = None) -> list[str]:
        if self._edits_call(request, obj):
            return ["cluster"] if obj else []
        return ["cluster", "job", "call", "timeout_in_words", "starts", "ends"]

    def get_form(self, request: HttpRequest, obj: Schedule | None = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        # A declared field is in the form, and is saved, whether or not a fieldset names it.
        if not self._edits_call(request, obj):
            for name in ("job_name", *PAYLOAD_FIELDS):
                form.base_fields.pop(name, None)
        if not _shows_tags(request, obj):
            form.base_fields.pop("tags", None)
        return form

    @admin.display(description=_("Job"))
    def job(self, schedule: Schedule) -> str:
        return schedule.job_name

    @admin.display(description=_("Arguments"))
    def call(self, schedule: Schedule) -> str:
        shown = {name: value for name, value in Masking(schedule.job_name, schedule).call().items() if value}
        return format_html("<code>{}</code>", json.dumps(shown, ensure_ascii=False)) if shown else "-"

    @admin.display(description=_("Timeout"))
    def timeout_in_words(self, schedule: Schedule) -> str:
        return wording.timeout(schedule.timeout.total_seconds()) if schedule.timeout else "-"

    @admin.display(description=_("Start at"))
    def starts(self, schedule: Schedule) -> str:
        return _in_its_zone(schedule.start_at, schedule)

    @admin.display(description=_("End at"))
    def ends(self, schedule: Schedule) -> str:
        return _in_its_zone(schedule.end_at, schedule)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if schedule := kwargs.get("obj"):
            # Not the form's instance, which has taken on what was typed, valid or not.
            stored = schedules.by_id(schedule.pk) or schedule
            cluster = clusters.get(stored.cluster)
            context |= {
                "schedule": schedules.detail(stored, payloads=can(request, "view_job_payload")),
                "cluster": cluster,
                "may_operate": self.has_change_permission(request) and not cluster.is_archived,
                "is_declared": stored.from_code and bool(stored.code_digest),
                "may_see_jobs": can_see_jobs(request),
                "title": stored.name,
                "subtitle": None,
            }
        return super().render_change_form(request, context, *args, **kwargs)

    @method_decorator(sensitive_post_parameters(*PAYLOAD_FIELDS))
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # The row may be moved or deleted between the form's check and the save.
        with errors_as_messages(request):
            return super().changeform_view(request, *args, **kwargs)
        return HttpResponseRedirect(self.url("schedule_changelist"))

    def save_model(self, request: HttpRequest, obj: Schedule, form: Any, change: bool) -> None:
        """Its timing may have decided its status."""
        super().save_model(request, obj, form, change)
        chosen, has_run_out = form.cleaned_data["status"], obj.status == Schedule.Status.RETIRED
        if has_run_out and chosen != obj.status:
            messages.warning(request, gettext("It has no run left before its end, so it is retired and will not fire."))
        elif chosen != obj.status:
            messages.success(request, gettext("It has runs to come again, so it is no longer retired."))
        elif has_run_out and "end_at" in form.changed_data:
            messages.warning(
                request, gettext("It is still retired. To have it fire, make it active, with an end to come.")
            )

    def response_post_save_add(self, request: HttpRequest, obj: Schedule) -> HttpResponseRedirect:
        may_see = self.has_view_permission(request)
        return HttpResponseRedirect(self.url("schedule_change", obj.pk) if may_see else self.list_url(request))

    response_post_save_change = response_post_save_add

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Its jobs stay, and Django would read them all."""
        return [str(schedule) for schedule in objs], {self.opts.verbose_name_plural: len(objs)}, set(), []

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> Any:
        schedule = context["object"]
        context["unfinished"] = schedules.unfinished_runs(schedule)
        if can_see_jobs(request):
            context["jobs_url"] = self.url("job_changelist", cluster=schedule.cluster, schedule=str(schedule.pk))
        return super().render_delete_form(request, context)

    def delete_model(self, request: HttpRequest, obj: Schedule) -> None:
        obj.delete(using=clusters.get(obj.cluster).database)

    def list_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_view_permission(request))
        cluster, listing = chosen_cluster(request), None
        status, search = request.GET.get("status", ""), request.GET.get("q", "").replace("\0", "")
        status = status if status in schedules.STATUSES else ""
        with errors_as_messages(request):
            listing = schedules.listing(cluster, status=status, search=search, cursor=request.GET.get("cursor"))
        return self.page(
            request,
            "schedule_list",
            gettext("Schedules"),
            **cluster_context(cluster),
            listing=listing,
            status=status,
            statuses=schedules.STATUSES,
            search=search,
            may_add=self.has_add_permission(request) and not cluster.is_archived,
            may_operate=self.has_change_permission(request) and not cluster.is_archived,
        )

    def preview(self, request: HttpRequest) -> HttpResponse:
        """The timing that is being typed, in words and with its next runs."""
        require(self.has_add_permission(request) or self.has_view_permission(request))
        draft = schedules.by_id(request.GET.get("id", "")) or Schedule(cluster=request.GET.get("cluster", ""))
        context: dict[str, Any] = {}
        stored_zone = zone_or_utc(draft)
        try:
            for name in ("cron", "every", "time_zone"):
                setattr(draft, name, request.GET.get(name, ""))
            draft.match_both_days = "match_both_days" in request.GET
            for name in MOMENT_FIELDS:
                typed = WallTimeField(required=False).clean([request.GET.get(f"{name}_{i}") for i in (0, 1)])
                setattr(draft, name, wall_times.read(typed, zone_or_utc(draft), getattr(draft, name), stored_zone))
            if draft.cron.strip() or draft.every.strip():
                zone = timings.zone_of(draft)
                context = {"description": draft.describe(), "time_zone": zone, "upcoming": schedules.upcoming(draft)}
                context["due"] = [at for at in context["upcoming"] if datetime.fromisoformat(at) <= timezone.now()]
        except JobMasterError as error:
            context = {"error": str(error)}
        except ValidationError as error:
            context = {"error": " ".join(error.messages)}
        return TemplateResponse(request, "jobmaster/parts/timing.html", {"timing": context})


def _shows_tags(request: HttpRequest, schedule: Schedule | None) -> bool:
    return schedule is None or can(request, "view_job_payload")


def _in_its_zone(moment: datetime | None, schedule: Schedule) -> str:
    zone = zone_or_utc(schedule)
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S} ({zone})" if moment else "-"


def _is_editable(schedule: Schedule | None) -> bool:
    """Code owns a code schedule's definition for as long as it declares it."""
    return not schedule or not (
        (schedule.from_code and schedule.code_digest) or schedule.cluster in clusters.archived_names()
    )
