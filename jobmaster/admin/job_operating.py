"""All that the pages of jobs post to: enqueueing, pausing a lane, and the actions."""

from collections import Counter
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

import jobmaster
from jobmaster.admin import job_walks, outcomes, questions
from jobmaster.admin.job_actions import ACTIONS, PURGE, Action
from jobmaster.admin.job_filters import JobFilterForm
from jobmaster.admin.job_forms import EnqueueForm
from jobmaster.admin.job_walks import Facts, Walk
from jobmaster.admin.pages import ReadOnlyPages, can, chosen_cluster, errors_as_messages, require
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Job
from jobmaster.queries import effects, wording
from jobmaster.queries.reading import MOST_TAKEN
from jobmaster.store.cluster import counted_jobs, lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep import purge_jobs
from jobmaster.values.ids import new_id

# The field in which a page that is still counting says how far it has come.
_COUNTING = "counting"


class JobOperating(ReadOnlyPages):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("add/", sensitive_post_parameters("args", "kwargs", "metadata")(self.enqueue_page), "add"),
            self.action_route("act/", self.act, "act"),
            self.action_route("lanes/", self.pause_lane, "lane"),
        ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return can(request, "enqueue_job")

    def _offered(self, request: HttpRequest, cluster: ClusterConfig) -> dict[str, Action]:
        return {name: one for name, one in ACTIONS.items() if can(request, one.permission) and not cluster.is_archived}

    def enqueue_page(self, request: HttpRequest) -> HttpResponse:
        require(self.has_add_permission(request))
        form = EnqueueForm(request.POST if request.method == "POST" else None, initial=request.GET.dict())
        if form.is_valid():
            given, began = form.cleaned_data, new_id()
            try:
                job = jobmaster.enqueue(given["name"], given["args"], given["kwargs"], **form.options())
            except JobMasterError as error:
                form.add_refusal(error)
            else:
                if (outcome := effects.of_enqueueing(job, began)) in effects.CHANGES:
                    self.log_addition(request, job, "Enqueued.")
                outcomes.tell_of_jobs(request, {outcome: 1})
                may_see = self.has_view_permission(request)
                return HttpResponseRedirect(self.url("job_change", job.pk) if may_see else request.path)
        return self.page(request, "form", _("Enqueue a job"), form=form, submit=_("Enqueue"))

    def pause_lane(self, request: HttpRequest) -> HttpResponse:
        require(can(request, "operate_job"))
        cluster, lane, pause = chosen_cluster(request), request.POST.get("lane", ""), "pause" in request.POST
        with errors_as_messages(request):
            cluster.require_writable()
            if (lane in lanes.paused(cluster)) == pause:
                as_it_is = (
                    _("The lane %(lane)s was paused already.") if pause else _("The lane %(lane)s was not paused.")
                )
                messages.warning(request, as_it_is % {"lane": lane})
            else:
                lanes.set_paused(cluster, lane, pause)

                def words() -> str:
                    return (_("Paused the lane %(lane)s.") if pause else _("Resumed the lane %(lane)s.")) % {
                        "lane": lane
                    }

                self.record(request, cluster, words)
                messages.success(request, words())
        return self.back(request, self.list_url(request))

    def act(self, request: HttpRequest) -> HttpResponse:
        """On the ticked jobs or, with `everything`, on all that match the filters in the query string."""
        walk = _walk_for(request)
        require(self.has_view_permission(request) and can(request, walk.action.permission))
        terms = walk.terms(request.GET.urlencode())
        with errors_as_messages(request):
            walk.cluster.require_writable()
            if not walk.filters and not walk.ticked:
                messages.warning(request, _("Tick the jobs first."))
            elif len(walk.ticked) == 1 and not walk.action.is_dangerous:
                self._act_at_once(request, walk)
            elif (facts := questions.agreed(request, terms)) is None:
                return self._count(request, walk, terms)
            elif answer := self._go_on(request, walk, facts):
                return answer
        return self.back(request, self.list_url(request))

    def _act_at_once(self, request: HttpRequest, walk: Walk) -> None:
        done = walk.action.apply(walk.cluster, walk.selected(), walk.ticked, clock.now(walk.cluster.database))
        self._record_each(request, walk, done, self._names(walk))
        outcomes.tell_of_jobs(request, Counter(done.values()), walk.action.rule)

    def _count(self, request: HttpRequest, walk: Walk, terms: object) -> HttpResponse:
        facts = walk.count(questions.agreed(request, (_COUNTING, terms), _COUNTING))
        posted = questions.posted_again(request, _COUNTING)
        if not facts["cursor"]:
            return self.ask(
                request, walk.action.label, walk.question(facts, terms), cluster=walk.cluster, posted=posted
            )
        posted.append((_COUNTING, questions.sealed(request, (_COUNTING, terms), facts)))
        headline = _("Counting: %(count)s so far") % {"count": wording.count(facts["total"])}
        return self._progress(
            request, walk, headline, posted=posted, back=self.back(request, self.list_url(request)).url
        )

    def _go_on(self, request: HttpRequest, walk: Walk, facts: Facts) -> HttpResponse | None:
        """Returns the page that posts the rest, if there is more to do."""
        if walk.action is PURGE:
            purge_jobs.archive_of(walk.cluster)
        is_over = "stop" in request.POST
        try:
            if not is_over:
                self._take_steps(request, walk, facts)
        except JobMasterError as error:
            messages.error(request, str(error))
            is_over = True
        tally = counted_jobs.outcomes(UUID(facts["id"]))
        if tally[counted_jobs.NOT_REACHED] and not is_over:
            progress = {"done": facts["total"] - tally.pop(counted_jobs.NOT_REACHED), "total": facts["total"]}
            return self._progress(
                request,
                walk,
                _("%(done)s of %(total)s so far") % {name: wording.count(one) for name, one in progress.items()},
                progress=progress,
                so_far=effects.in_words(tally, walk.action.rule),
                posted=[*questions.posted_again(request), (questions.YES, request.POST[questions.YES])],
            )
        outcomes.tell_of_jobs(request, tally + Counter(kept=facts["kept"]), walk.action.rule)
        if tally["deleted"] and "/change/" in request.POST.get("next", ""):
            return HttpResponseRedirect(self.list_url(request))
        return None

    def _take_steps(self, request: HttpRequest, walk: Walk, facts: Facts) -> None:
        names, tally = self._names(walk), Counter[str]()
        try:
            for done in walk.steps(facts):
                self._record_each(request, walk, done, names)
                tally.update(done[pk] for pk in job_walks.changed(done))
        finally:
            if (filters := walk.filters) and tally:
                self.record(
                    request,
                    walk.cluster,
                    lambda: f"{effects.in_words(tally)} Selected: {filters.words(payloads=False) or 'all'}.",
                )

    def _names(self, walk: Walk) -> dict[UUID, str]:
        """Read beforehand, as a purge leaves none."""
        return dict(among(table(Job, walk.cluster.database), walk.ticked).values_list("pk", "name"))

    def _record_each(self, request: HttpRequest, walk: Walk, done: dict[UUID, str], names: dict[UUID, str]) -> None:
        for pk in names.keys() & job_walks.changed(done):
            self.record(request, Job(pk=pk, name=names[pk]), lambda: str(walk.action.done))

    def _progress(self, request: HttpRequest, walk: Walk, headline: str, **context: Any) -> HttpResponse:
        return self.page(request, "job_action", walk.action.label, cluster=walk.cluster, headline=headline, **context)


def _walk_for(request: HttpRequest) -> Walk:
    filters, cluster = JobFilterForm(request), chosen_cluster(request)
    try:
        action = ACTIONS[request.POST["action"]]
        ticked = [UUID(pk) for pk in questions.ticked(request, "job")]
    except (KeyError, ValueError):
        raise BadRequest("This is no action on jobs.") from None
    if not filters.is_valid() or len(ticked) > MOST_TAKEN:
        raise BadRequest("This is no selection of jobs.")
    return Walk(action, cluster, [], filters) if request.POST.get("everything") else Walk(action, cluster, ticked)
