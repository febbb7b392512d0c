"""Pausing, resuming, triggering and backfilling schedules."""

from datetime import datetime

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils import dateformat
from django.utils.translation import gettext as _
from django.utils.translation import ngettext_lazy

from jobmaster.admin import outcomes, questions
from jobmaster.admin.pages import Pages, errors_as_messages, require
from jobmaster.admin.questions import Question
from jobmaster.admin.schedule_forms import BackfillForm
from jobmaster.cron import parse_zone
from jobmaster.exceptions import InvalidSchedule, JobMasterError
from jobmaster.models import Schedule
from jobmaster.queries import effects, schedule_effects, schedules, wording
from jobmaster.queries.reading import MOST_TAKEN
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules import manual_runs, timings

_ACTIONS = ("pause", "resume", "trigger")
_TRIGGER = ngettext_lazy("Trigger %(count)s schedule?", "Trigger %(count)s schedules?", "number")
_BACKFILL = ngettext_lazy("Enqueue %(count)s run of %(name)s?", "Enqueue %(count)s runs of %(name)s?", "number")
_HAVE_RUN = ngettext_lazy(
    "%(count)s time in this range has a job already, and is passed over.",
    "%(count)s times in this range have a job already, and are passed over.",
    "number",
)
_OTHER_RUNS = ngettext_lazy(
    "The range has %(count)s job at another time, from a trigger or an earlier timing. Its work may be repeated.",
    "The range has %(count)s jobs at other times, from triggers or an earlier timing. Their work may be repeated.",
    "number",
)


class ScheduleOperating(Pages):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.action_route("act/", self.act, "act"),
            self.route("<object_id>/backfill/", self.backfill_page, "backfill"),
        ]

    def act(self, request: HttpRequest) -> HttpResponse:
        require(self.has_change_permission(request))
        ids = questions.ticked(request, "schedule")
        if (action := request.POST.get("action", "")) not in _ACTIONS or len(ids) > MOST_TAKEN:
            raise BadRequest("This is no action on schedules.")
        ticked = list(filter(None, map(schedules.by_id, ids)))
        if action == "trigger" and len(ticked) > 1:
            terms = [(one.pk, one.job_name) for one in ticked]
            if questions.agreed(request, terms) is None:
                return self.ask(request, _("Trigger"), before_triggering([one.name for one in ticked], terms))
        report = outcomes.Report()
        try:
            for schedule in ticked:
                self._operate(request, action, schedule, report)
        finally:
            report.tell(request)
        if not ids:
            messages.warning(request, _("Tick the schedules first."))
        elif len(ticked) < len(ids):
            messages.warning(request, _("Passed over what has been deleted since the page was opened."))
        return self.back(request, self.list_url(request))

    def _operate(self, request: HttpRequest, action: str, schedule: Schedule, report: outcomes.Report) -> None:
        status_before = schedule.status
        try:
            made = getattr(schedule, action)()
        except JobMasterError as error:
            report.refused(schedule.name, error)
            return
        outcome = schedule_effects.of(action, status_before, schedule, made)
        sentence = str(schedule_effects.SENTENCES[outcome])
        (report.done if outcome in schedule_effects.AS_ASKED else report.with_caveat)(schedule.name, sentence)
        if outcome not in schedule_effects.NOT_DONE:
            self.record(request, schedule, lambda: schedule_effects.SENTENCES[outcome] % {"names": schedule.name})

    def backfill_page(self, request: HttpRequest, object_id: str) -> HttpResponse:
        require(self.has_change_permission(request))
        if not (schedule := schedules.by_id(object_id)):
            raise Http404("There is no such schedule.")
        back, question = self.url("schedule_change", schedule.pk), None
        title = _("Backfill %(name)s") % {"name": schedule.name}
        with errors_as_messages(request):
            form = BackfillForm(request.POST if request.method == "POST" else None, timings.zone_of(schedule))
            if plan := _plan(schedule, form):
                question = _before_a_backfill(schedule, plan)
                if questions.agreed(request, question.terms) is not None:
                    self._backfill(request, schedule, plan)
                    return HttpResponseRedirect(back)
            note = _("Each past time in the range that has no job gets one. Both ends count.")
            return self.ask(request, title, question, form=form, note=note, back=back)
        return self.ask(request, title, Question(_("It cannot be backfilled."), [], "", None), back=back)

    def _backfill(self, request: HttpRequest, schedule: Schedule, plan: manual_runs.Backfill) -> None:
        made = manual_runs.run_at(schedule, plan.missing)
        tally = effects.tally("enqueue", clusters.get(schedule.cluster), [job.pk for job in made])
        tally["absorbed"] = len(plan.missing) - len(made)
        self.record(request, schedule, lambda: f"{effects.in_words(tally)} {_span_of(schedule, plan)}")
        outcomes.tell_of_jobs(request, tally)


def before_triggering(names: list[str], terms: object) -> Question:
    effect = _("Each of these runs once now, outside its timing: %(names)s.") % {"names": ", ".join(names)}
    return Question(wording.counted(_TRIGGER, len(names)), [effect], _("Yes, trigger"), terms)


def _plan(schedule: Schedule, form: BackfillForm) -> manual_runs.Backfill | None:
    if form.is_valid():
        try:
            return manual_runs.plan(schedule, form.cleaned_data["start"], form.cleaned_data["end"])
        except InvalidSchedule as error:
            form.add_error(None if error.field else "end", str(error))
    return None


def _span_of(schedule: Schedule, plan: manual_runs.Backfill) -> str:
    zone = timings.zone_of(schedule)

    def spelt(moment: datetime) -> str:
        return dateformat.format(moment.astimezone(parse_zone(zone)), "Y-m-d H:i:s")

    ends = {"first": spelt(plan.missing[0]), "last": spelt(plan.missing[-1]), "zone": zone}
    return _("The first is for %(first)s and the last for %(last)s, in %(zone)s.") % ends


def _before_a_backfill(schedule: Schedule, plan: manual_runs.Backfill) -> Question:
    terms = schedule.job_name, [instant.timestamp() for instant in plan.missing]
    lines = [wording.counted(_HAVE_RUN, plan.have_run)] if plan.have_run else []
    if not plan.missing:
        return Question(_("There is nothing to backfill."), lines, "", terms)
    lines = [_span_of(schedule, plan), *lines]
    lines += [wording.counted(_OTHER_RUNS, plan.other_runs)] if plan.other_runs else []
    lines.append(_("A time whose job has been purged counts as one that never ran."))
    text = wording.counted(_BACKFILL, len(plan.missing), name=schedule.name)
    return Question(text, lines, _("Yes, backfill"), terms)
