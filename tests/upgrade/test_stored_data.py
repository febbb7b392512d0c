"""After `migrate`, what the released code stored reads the same, and its unfinished work completes.

`history.py` tells what the data is, and `__main__.py` how it was made.
"""

import json
from collections import Counter
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.upgrade.comparing import differences

pytestmark = [pytest.mark.direct, pytest.mark.slow]

STEPS = ("frozen", "copied", "departed", "activated")
# Every other unfinished job starts once and succeeds.
LEFT_WAITING = {
    "due in two months",
    "in a paused lane",
    "fits no worker",
    "monthly 3",
    "quarterly 4",
    *(f"unique, moving {step}" for step in STEPS),
}
ENDS_WITHOUT_STARTING = {
    "running, at most once": "failed",
    "running, and cancelled": "cancelled",
    "child of the doomed": "cancelled",
}


def fill_in_errors_of_related_jobs(released):
    """`jobs show` gave null for these. It now gives what the released code stored."""
    stored = {job["id"]: job["error"] for job in released["models"]["jobs"]}
    for command, shown in released["commands"].items():
        for relation in ("dependencies", "dependants", "holders") if command.startswith("jobs show") else ():
            for related in dict(shown[relation]["jobs"]).values():
                if related["error"] is None:
                    related["error"] = stored[related["id"]]


@pytest.fixture(scope="module")
def upgraded(new_site):
    site = new_site()
    site.load()
    site.migrate()
    released = json.loads(site.text_of("read.json"))
    fill_in_errors_of_related_jobs(released)
    return SimpleNamespace(site=site, released=released, current=site.call("reading.everything"))


@pytest.fixture(scope="module")
def worked(upgraded):
    site = upgraded.site
    by_name = site.call("afterwards.enqueue_by_name", version="without jobs")
    models = site.call("afterwards.work", sorted(LEFT_WAITING))
    ledger = [json.loads(line) for line in site.ledger.read_text().splitlines()]
    return SimpleNamespace(
        by_name=by_name,
        models=models,
        ledger=ledger,
        starts=Counter(job for event, job in ledger if event == "start"),
        before={job["id"]: job for job in upgraded.released["models"]["jobs"]},
        jobs={job["id"]: job for job in models["jobs"]},
        labelled={job["label"]: job for job in models["jobs"]},
    )


def events_of(worked, is_wanted):
    """The ledger's lines for the jobs with some labels."""
    lines = [(event, worked.jobs[job]["label"]) for event, job in worked.ledger]
    return [(event, label) for event, label in lines if is_wanted(label)]


def test_only_a_new_key_is_no_difference():
    released = {"jobs": [{"id": 1, "done": True, "error": None}]}
    assert differences(released, {"jobs": [{"id": 1, "done": True, "error": None, "tags": []}], "more": 1}) == []
    for jobs in [], [{"id": 1, "done": True}], [{"id": 1, "done": 1, "error": None}], released["jobs"] * 2:
        assert differences(released, {"jobs": jobs})


@pytest.mark.parametrize("part", ["models", "commands", "statistics", "pages"])
def test_it_reads_as_it_did(upgraded, part):
    assert upgraded.released[part]
    assert differences(upgraded.released[part], upgraded.current[part]) == []


def test_every_page_opens_with_its_content(upgraded):
    assert {path for path, seen in upgraded.current["pages"].items() if seen != [200, True]} == set()


def test_each_job_is_in_one_place_and_keeps_its_call_and_history(worked):
    assert len(worked.jobs) == len(worked.models["jobs"])
    for pk, before in worked.before.items():
        after = worked.jobs[pk]
        kept = before.keys() - {"cluster", "logs"} if before["is_finished"] else ("name", "args", "kwargs", "metadata")
        assert differences({key: before[key] for key in kept}, after, before["label"]) == []
        assert differences(before["failures"], after["failures"][: len(before["failures"])], before["label"]) == []
        messages = [line["message"] for line in before["logs"]]
        assert [line["message"] for line in after["logs"]][: len(messages)] == messages


def test_each_unfinished_job_runs_once_unless_it_should_not(worked):
    def expected(job):
        if job["is_finished"]:
            return job["status"], 0
        if job["label"] in LEFT_WAITING:
            return "unfinished", 0
        if job["label"] in ENDS_WITHOUT_STARTING:
            return ENDS_WITHOUT_STARTING[job["label"]], 0
        return "failed" if job["label"] == "doomed" else "succeeded", 1

    def seen(job):
        return job["status"] if job["is_finished"] else "unfinished", worked.starts[job["id"]]

    names = {pk: f"{job['label']} {pk}" for pk, job in worked.before.items()}
    assert {names[pk]: seen(worked.jobs[pk]) for pk in names} == {
        names[pk]: expected(worked.before[pk]) for pk in names
    }


def test_a_worker_gets_every_payload_as_the_released_one_did(worked):
    kinds = [label.removeprefix("to echo ") for label in worked.labelled if label.startswith("to echo ")]
    assert len(kinds) == 8
    for kind in kinds:
        assert worked.labelled[f"to echo {kind}"]["result"] == worked.labelled[f"echoed {kind}"]["result"]


def test_a_vanished_workers_running_jobs_lose_an_attempt_and_its_claimed_ones_do_not(worked):
    def history(label):
        return worked.labelled[label]["attempts"], [failure["kind"] for failure in worked.labelled[label]["failures"]]

    assert history("running") == history("holding a slot") == (2, ["lost"])
    assert history("claimed") == history("claimed with a limit") == history("claimed with a unique key") == (1, [])
    lost = worked.labelled["running, at most once"]["id"]
    assert [job["status"] for job in worked.jobs.values() if job["name"] == "alert" and lost in job["args"]] == [
        "succeeded"
    ]


def test_jobs_behind_a_limit_run_one_at_a_time(worked):
    tenant = events_of(worked, lambda label: "a slot" in label or label == "claimed with a limit")
    assert [event for event, _ in tenant] == ["start", "end"] * 5
    started = [label for event, label in tenant if event == "start"]
    assert started.index("behind a slot, high") < started.index("behind a slot, low")
    assert [event for event, _ in events_of(worked, lambda label: label == "singleton")] == ["start", "end"] * 3


def test_dependants_run_after_their_parents_and_see_them(worked):
    families = {"child": ["running", "to be retried"], "grandchild": ["child"], "forgiving child": ["child", "doomed"]}
    families |= {f"child of moving {step}": [f"moving {step}"] for step in STEPS}
    lines = events_of(worked, bool)
    for child, parents in families.items():
        assert all(lines.index(("end", parent)) < lines.index(("start", child)) for parent in parents), child
    assert worked.labelled["child"]["result"] == repr(["succeeded"] * 3)
    assert worked.labelled["forgiving child"]["result"] == repr(["failed", "succeeded"])
    assert {worked.labelled[f"child of moving {step}"]["result"] for step in STEPS} == {repr(["succeeded"])}


def test_moves_and_the_requested_purge_finish(worked):
    for pk, before in worked.before.items():
        is_archived = before["label"].startswith(("archiving", "to be purged"))
        home = "attic" if is_archived else "new" if before["cluster"] == "old" else before["cluster"]
        assert worked.jobs[pk]["cluster"] == home, before["label"]
    moved = [(row["name"], row["status"]) for row in worked.models["schedules"] if row["cluster"] in ("old", "new")]
    moving = [(f"moving schedule {step}", "active") for step in STEPS]
    assert sorted(moved) == sorted([*moving, ("schedule yet to move", "paused")])
    assert "old" not in {row["cluster"] for row in worked.models["schedules"]}
    assert [one for one in worked.models["problems"] if one.endswith(("failing_duty", "orphans"))] == []


def test_schedules_go_on_from_their_next_instant_and_the_others_stay_as_they_were(upgraded, worked):
    after = {row["id"]: row for row in worked.models["schedules"]}
    assert after.keys() == {row["id"] for row in upgraded.released["models"]["schedules"]}
    for before in upgraded.released["models"]["schedules"]:
        row = after[before["id"]]
        fired = [job for pk, job in worked.jobs.items() if job["schedule"] == row["id"] and pk not in worked.before]
        if not before["name"].startswith(("in code", "moving")):
            assert (fired, differences(before | {"cluster": row["cluster"]}, row)) == ([], [])
            continue
        first = datetime.fromisoformat(before["next_run_at"])
        instants = [*sorted(job["scheduled_for"] for job in fired), row["next_run_at"]]
        assert fired and instants == [str(first + timedelta(days)) for days in range(len(instants))]
        assert all((job["status"], worked.starts[job["id"]]) == ("succeeded", 1) for job in fired)
    assert "default: quarantined" in worked.models["problems"]


def test_unique_keys_still_absorb(upgraded, worked):
    assert worked.by_name["duplicate"] == worked.labelled["unique"]["id"]
    moved = [worked.labelled[f"unique, moving {step}"]["id"] for step in STEPS]
    assert upgraded.site.call("afterwards.enqueue_duplicates", "new", [0, 1, 2, 3]) == moved


def test_published_jobs_can_be_enqueued_without_their_code(worked):
    assert (worked.by_name["alias"], worked.labelled["by alias"]["status"]) == ("echo", "succeeded")
    assert "reindex" in worked.by_name["refusal"]


def test_an_agent_gets_the_request_that_was_open(upgraded):
    asked = {"job_name": "echo", "args": '["still asked for"]'}
    seen = upgraded.site.call("afterwards.serve_an_agent")
    assert differences({"asked": [asked], "shows the reply": True}, seen) == []


def test_the_schedule_export_imports_unchanged(upgraded, worked):
    def usable(export):
        """Those that have moved are elsewhere by now, and the released code refuses the quarantined one too."""
        entries = [one for one in export["schedules"] if one["cluster"] == "default" and one["name"] != "quarantined"]
        return export | {"schedules": entries}

    released = usable(upgraded.released["commands"]["schedules export"])
    assert len(released["schedules"]) == 5
    for export in upgraded.site.call("afterwards.import_schedules", released):
        assert differences(released["schedules"], usable(export)["schedules"]) == []
