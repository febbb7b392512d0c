"""The list of schedules, a schedule's page and form, and the actions on schedules."""

import json
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from jobmaster.admin.pages import Pages, can, can_see_jobs, chosen_cluster, cluster_context, errors_as_messages, require
from jobmaster.admin.schedule_forms import PAYLOAD_FIELDS, BackfillForm, ScheduleForm
from jobmaster.cron import parse_zone
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Schedule
from jobmaster.queries import schedules, wording
from jobmaster.queries.payloads import Masking
from jobmaster.queries.reading import MOST_TAKEN
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules import timings

_ACTIONS = {"pause": "Paused", "resume": "Resumed", "trigger": "Triggered"}


class ScheduleAdmin(Pages):
    form = ScheduleForm
    change_form_template = "jobmaster/schedule.html"

    def get_urls(self) -> list[URLPattern]:
        own = [
            self.route("", self.list_page, "changelist"),
            self.route("act/", require_POST(self.act), "act"),
            self.route("preview/", self.preview, "preview"),
            self.route("<object_id>/backfill/", self.backfill_page, "backfill"),
        ]
        return own + [url for url in super().get_urls() if url.name != "jobmaster_schedule_changelist"]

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
        options = ["lane", "priority", timeout, "max_retries", "retry_delay", "expires", "tags", "monitor"]
        opened = ["as_opened"] if obj and edits else []
        return [
            (None, {"fields": ["name", *call, "cluster", "status"]}),
            (_("Timing"), {"fields": ["cron", "match_both_days", "every", "time_zone", "start_at", "end_at", *opened]}),
            (_("Missed and overlapping runs"), {"fields": missed, "classes": ["collapse"]}),
            (_("Options of its jobs"), {"fields": options, "classes": ["collapse"]}),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: Schedule | None = None) -> list[str]:
        if self._edits_call(request, obj):
            return ["cluster"] if obj else []
        return ["cluster", "job", "call", "timeout_in_words"]

    def get_form(self, request: HttpRequest, obj: Schedule | None = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        if not self._edits_call(request, obj):
            # A declared field is in the form, and is saved, whether or not a fieldset names it.
            for name in ("job_name", *PAYLOAD_FIELDS):
                form.base_fields.pop(name, None)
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

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if schedule := kwargs.get("obj"):
            # Not the form's instance, which has taken on what was typed, valid or not.
            stored = schedules.by_id(schedule.pk) or schedule
            cluster = clusters.get(stored.cluster)
            context |= {
                "schedule": schedules.detail(stored, payloads=can(request, "view_job_payload")),
                "cluster": cluster,
                "may_operate": self.has_change_permission(request) and not cluster.is_archived,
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

    def response_post_save_add(self, request: HttpRequest, obj: Schedule) -> HttpResponseRedirect:
        return HttpResponseRedirect(self.url("schedule_change", obj.pk))

    response_post_save_change = response_post_save_add

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Its jobs stay, and Django would read them all."""
        return [str(schedule) for schedule in objs], {"schedules": len(objs)}, set(), []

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
            "Schedules",
            **cluster_context(cluster),
            listing=listing,
            status=status,
            statuses=schedules.STATUSES,
            search=search,
            may_add=self.has_add_permission(request) and not cluster.is_archived,
            may_operate=self.has_change_permission(request) and not cluster.is_archived,
        )

    def act(self, request: HttpRequest) -> HttpResponse:
        require(self.has_change_permission(request))
        if (action := request.POST.get("action", "")) not in _ACTIONS:
            raise BadRequest("This is no action on schedules.")
        ticked = list(filter(None, map(schedules.by_id, request.POST.getlist("schedule")[:MOST_TAKEN])))
        done = []
        for schedule in ticked:
            with errors_as_messages(request):
                getattr(schedule, action)()
                self.record(request, schedule, f"{_ACTIONS[action]}.")
                done.append(schedule.name)
        if done:
            messages.success(request, f"{_ACTIONS[action]} {', '.join(done)}.")
        elif not ticked:
            messages.warning(request, "Tick the schedules first.")
        return self.back(request, self.url("schedule_changelist"))

    def backfill_page(self, request: HttpRequest, object_id: str) -> HttpResponse:
        require(self.has_change_permission(request))
        if not (schedule := self.get_object(request, object_id)):
            raise Http404("There is no such schedule.")
        form = BackfillForm(request.POST if request.method == "POST" else None)
        zone = timings.zone_of(schedule)
        try:
            with timezone.override(parse_zone(zone)):
                is_valid = form.is_valid()
            if is_valid:
                start, end = form.cleaned_data["start"], form.cleaned_data["end"]
                made = schedule.backfill(start, end)
                message = f"Backfilled {len(made)} run(s) from {start.isoformat()} to {end.isoformat()}."
                self.record(request, schedule, message)
                messages.success(request, message)
                return HttpResponseRedirect(self.url("schedule_change", schedule.pk))
        except JobMasterError as error:
            messages.error(request, str(error))
        note = f"Each instant in the range that has no job yet gets one. Times are in {zone}, and both ends count."
        return self.page(request, "form", f"Backfill {schedule.name}", form=form, note=note, submit="Backfill")

    def preview(self, request: HttpRequest) -> HttpResponse:
        """The timing that is being typed, in words and with its next runs."""
        require(self.has_add_permission(request) or self.has_view_permission(request))
        draft = schedules.by_id(request.GET.get("id", "")) or Schedule(cluster=request.GET.get("cluster", ""))
        context: dict[str, Any] = {}
        try:
            for name in ("cron", "every", "time_zone"):
                setattr(draft, name, request.GET.get(name, ""))
            draft.match_both_days = "match_both_days" in request.GET
            for name in ("start_at", "end_at"):
                field = self.formfield_for_dbfield(self.opts.get_field(name), request)  # type: ignore[arg-type]
                setattr(draft, name, field and field.clean([request.GET.get(f"{name}_{i}") for i in (0, 1)]))
            if draft.cron.strip() or draft.every.strip():
                zone = timings.zone_of(draft)
                context = {"description": draft.describe(), "time_zone": zone, "upcoming": schedules.upcoming(draft)}
        except JobMasterError as error:
            context = {"error": str(error)}
        except ValidationError as error:
            context = {"error": " ".join(error.messages)}
        return TemplateResponse(request, "jobmaster/parts/timing.html", {"timing": context})


def _is_editable(schedule: Schedule | None) -> bool:
    """Code owns a code schedule's definition for as long as it declares it."""
    return not schedule or not (
        (schedule.from_code and schedule.code_digest) or schedule.cluster in clusters.archived_names()
    )
