import pytest
from django.core.management import CommandError

from jobmaster import job
from jobmaster.testing import drain

pytestmark = pytest.mark.django_db


def test_steps_are_shown_a_signal_is_sent_and_a_job_starts_again(run):
    @job(takes_context=True, max_retries=0)
    def flow(context):
        context.step("customer", lambda: {"id": 7, "password": "hunter2"})
        raise ValueError(context.receive("approval", "1d"))

    waiting = flow.enqueue()
    drain()
    assert "kept until the job asks for it. It waits for 'approval' now." in run(
        "jobs", "signal", waiting.pk, "aproval"
    )
    shown = run("jobs", "show", waiting.pk)
    for text in ("the signal “approval”", '{"id": 7, "password": "********"}', "“approval” until 20", "“aproval”"):
        assert text in shown
    assert "waits for the signal “approval”" in run("jobs", "list")
    assert run("jobs", "signal", waiting.pk, " approval", "--value", '"yes"').strip().endswith("It goes on.")
    with pytest.raises(CommandError, match="has had one of that name"):
        run("jobs", "signal", waiting.pk, "approval")
    assert drain(raise_errors=False)[0].error == "ValueError: yes"
    assert [step["result"] for step in run("jobs", "show", waiting.pk, "--json")["steps"]][1] == "yes"
    run("jobs", "retry", waiting.pk, "--from-start")
    assert (waiting.steps.count(), waiting.signals.count()) == (0, 0)
