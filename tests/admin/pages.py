"""A little of everything, and the address of every page that shows it."""

from html.parser import HTMLParser

from jobmaster.models import Job, Schedule
from jobmaster.testing import drain
from tests.lab import jobs
from tests.monitoring.states import live_worker

ADMIN = "/admin/jobmaster/"
SECRET = "hunter2-hunter2"


def populate(cluster="default", number=0):
    """Returns the pages' paths by name."""
    failed = jobs.log_in.using(cluster=cluster, metadata={"trace": {"api_key": SECRET}})
    failed = failed.enqueue("ann", {"nested": [{"password": SECRET}]}, f"{SECRET}-token")
    kwargs = {"user": "ann", "credentials": {"password": SECRET}}
    schedule = Schedule.objects.create(
        name=f"nightly {number}", cluster=cluster, job_name=jobs.log_in.name, cron="@daily", kwargs=kwargs
    )
    schedule.trigger()
    drain(raise_errors=False)
    assert Job.objects.in_cluster(cluster).get(pk=failed.pk).status == "failed"
    parent = jobs.nothing.using(cluster=cluster, run_after="1d").enqueue()
    child = jobs.nothing.using(cluster=cluster, depends_on=[parent]).enqueue()
    jobs.nothing.using(cluster=cluster).enqueue()
    live_worker()
    lists = {"dashboard": "", "jobs": "job/", "schedules": "schedule/", "workers": "worker/", "events": "log/"}
    return {name: f"{path}?cluster={cluster}" for name, path in lists.items()} | {
        "job logs": f"log/?cluster={cluster}&of=jobs",
        "errors": f"job/errors/?cluster={cluster}",
        "limits": f"job/limits/?cluster={cluster}",
        "search": f"job/?cluster={cluster}&q=user%3Dann",
        "failed job": f"job/{failed.pk}/change/",
        "blocked job": f"job/{child.pk}/change/",
        "job history": f"job/{failed.pk}/history/",
        "enqueue": "job/add/",
        "schedule": f"schedule/{schedule.pk}/change/",
        "add schedule": "schedule/add/",
        "delete schedule": f"schedule/{schedule.pk}/delete/",
        "backfill": f"schedule/{schedule.pk}/backfill/",
        "clusters": "cluster/",
        "cluster": "cluster/default/change/",
        "purge": "cluster/default/purge-older/?age=0s&statuses=failed",
    }


class Fields(HTMLParser):
    """What a browser would post for a page's inputs, left as they are."""

    def __init__(self, html):
        super().__init__()
        self.values, self._select, self._textarea = {}, None, None
        # What the button that says yes would add.
        self.yes = {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and given.get("type") not in ("submit", "checkbox") and "name" in given:
            name, value = given["name"], given.get("value") or ""
            self.values[name] = [*self._all(name), value] if name in ("job", "schedule") else value
        elif tag == "input" and "checked" in given:
            self.values[given["name"]] = [*self._all(given["name"]), given.get("value", "on")]
        elif tag == "button" and given.get("name") == "confirmed":
            self.yes = {"confirmed": given["value"]}
        elif tag == "select":
            self._select = given["name"]
        elif tag == "option" and "selected" in given:
            self.values[self._select] = given["value"]
        self._textarea = given["name"] if tag == "textarea" else None

    def _all(self, name):
        return self.values.get(name, [])

    def handle_data(self, text):
        if self._textarea:
            self.values[self._textarea], self._textarea = text.strip(), None


def form_data(response):
    return Fields(response.text).values


def answer(page):
    """The address and the data with which a browser would say yes to the page's question."""
    fields = Fields(page.text)
    assert fields.yes, "the page asks nothing"
    return page.wsgi_request.get_full_path(), fields.values | fields.yes


def say_yes(page, **changes):
    url, data = answer(page)
    return page.client.post(url, data | changes, follow=True)


def said(response):
    return " ".join(str(message) for message in response.context["messages"])
