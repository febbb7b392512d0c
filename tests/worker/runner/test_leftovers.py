"""What a job leaves in its process, its session, its threads and its event loop does not reach the next."""

import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection

from jobmaster.models import Job
from jobmaster.store.db.dialects.sessions import may_change_session
from jobmaster.testing import drain
from tests.lab import leftovers
from tests.lab.models import Note
from tests.support.waiting import wait_for_status


@pytest.fixture(autouse=True)
def _leftovers(configure):
    configure(IMPORTS=["tests.lab.leftovers"])


@pytest.fixture
def run(processes):
    """Each job ends before the next is enqueued, so that the one runner has them in this order."""
    processes.worker("--processes", 1, env={"LAB_SETS_UP_SESSIONS": "1"})
    return lambda job, *args, **kwargs: wait_for_status(job.enqueue(*args, **kwargs), "succeeded", "failed")


def result(job):
    assert job.status == "succeeded", job.error
    return job.result


def lines(job):
    return list(job.logs.order_by("pk").values_list("message", flat=True))


def after_each(run, litter, look):
    return {what: (run(leftovers.leave, what), run(look))[1] for what in litter}


def test_the_process_is_put_back_or_replaced(run):
    first = run(leftovers.look_at_process)
    put_back = after_each(run, leftovers.PUT_BACK, leftovers.look_at_process)
    replaced = after_each(run, leftovers.NEED_A_PROCESS, leftovers.look_at_process)
    imports = [run(leftovers.import_and_look) for _ in range(2)]
    pid, clean = result(first)
    for what, look in (put_back | replaced).items():
        assert (what, result(look)[1], lines(look)) == (what, clean, ["It can log."])
    assert clean["wrappers"] == 1
    assert {look.result[0] for look in put_back.values()} == {pid}
    assert [result(job) for job in imports] == [["yes", 4321, 77, True, False], ["yes", 4321, 77, True, True]]
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}


@pytest.mark.postgresql
@pytest.mark.direct
def test_the_session_is_reset_to_what_the_project_set_up(run):
    connection.cursor().execute("""
        CREATE OR REPLACE FUNCTION lab_enter_tenant() RETURNS text LANGUAGE sql
        AS $$ SELECT set_config('lab.tenant', 'acme', false) $$
    """)
    first = run(leftovers.look_at_session)
    looks = after_each(run, leftovers.IN_THE_SESSION, leftovers.look_at_session)
    (count,) = after_each(run, ["pool's session"], leftovers.count_on_the_pool).values()
    assert "5MB" in result(first)[1]
    # The same backend too.
    assert {what: result(look) for what, look in looks.items()} == dict.fromkeys(looks, first.result)
    assert result(count) == 0
    assert set(Job.objects.values_list("status", flat=True)) == {"succeeded"}


@pytest.mark.sqlite
def test_a_temporary_table_does_not_hide_a_real_one_from_the_next_job(run):
    (look,) = after_each(run, ["temporary table on SQLite"], leftovers.look_at_process).values()
    assert result(look)[1]["notes"] == 0


def test_querysets_and_enqueueing_cost_no_reset(transactional_db):
    sent = []
    with connection.execute_wrapper(lambda execute, sql, *rest: sent.append(sql) or execute(sql, *rest)):
        note, _ = Note.objects.get_or_create(text="SET x; temp")
        Note.objects.filter(pk=note.pk).union(Note.objects.all()).count()
        Note.objects.update(text="")
        note.delete()
        leftovers.leave.enqueue("umask")
        leftovers.leave.using(unique_key="one").enqueue("umask")
    assert len(sent) > 6
    assert not list(filter(may_change_session, sent))


def test_a_thread_that_outlives_its_job_says_nothing_in_the_next_ones_name(run):
    first, second = run(leftovers.outlived, password="hunter22"), run(leftovers.log_from_threads)
    result(second)
    first.refresh_from_db()
    assert (lines(first), first.progress, second.progress) == ([], None, None)
    assert lines(second) == ["from a thread's thread", "from the shared pool", "from asyncio"]


def test_lines_and_progress_are_made_to_fit_their_columns(run):
    odd = run(leftovers.say_what_no_column_holds)
    result(odd)
    assert lines(odd) == ["loud", r"nameless \x00 \ud800", "by hand"]
    assert list(odd.logs.order_by("pk").values_list("level", flat=True)) == [2**31 - 1, *[logging.WARNING] * 2]
    assert (odd.progress["total"], odd.progress["message"]) == (1, "")


def test_async_jobs_share_a_loop_and_leave_no_task_on_it(run):
    talks = [run(leftovers.use_a_kept_client, "one")]
    exited, own_loops = run(leftovers.exit_from_a_coroutine), run(leftovers.run_loops_of_its_own)
    untidy, count = run(leftovers.leave_a_task, password="hunter22"), run(leftovers.count_tasks)
    talks.append(run(leftovers.use_a_kept_client, "two"))
    stubborn, recount = run(leftovers.leave_a_task, is_stubborn=True), run(leftovers.count_tasks)
    pid = result(untidy)
    assert [result(talk) for talk in talks] == [["one", 0, pid], ["two", 0, pid]]
    assert exited.error == "SystemExit: 3"
    assert result(own_loops) == ["slept", 0]
    assert (lines(untidy), result(count), lines(count)) == (["cancelled"], [0, pid], [])
    assert result(stubborn) == pid != result(recount)[1]


class TellsTheClientsPort(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n%05d" % self.client_address[1])


def test_async_jobs_share_an_httpx_client_and_its_connection(run):
    with ThreadingHTTPServer(("127.0.0.1", 0), TellsTheClientsPort) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        fetches = [run(leftovers.fetch_with_a_kept_client, f"http://127.0.0.1:{server.server_port}") for _ in range(3)]
        server.shutdown()
    assert len(set(map(result, fetches))) == 1


def test_drain_shares_the_loop_too_and_keeps_to_the_tests_transaction(db):
    Note.objects.create()

    async def as_an_async_test():
        await leftovers.use_a_kept_client.aenqueue("two")
        return await sync_to_async(drain)()

    leftovers.use_a_kept_client.enqueue("one")
    ran = [*drain(), *async_to_sync(as_an_async_test)()]
    assert [job.result[:2] for job in ran] == [["one", 1], ["two", 1]]


@pytest.mark.direct
@pytest.mark.parametrize(("env", "mode"), [({}, "disable"), ({"PGGSSENCMODE": "prefer"}, "prefer")])
def test_on_a_mac_runners_do_not_look_for_kerberos_unless_told_to(processes, configure, env, mode):
    configure(IMPORTS=["tests.lab.leftovers", "tests.lab.on_a_mac"])
    seen = leftovers.read_variable.enqueue("PGGSSENCMODE")
    processes.burst("--processes", 1, env=env)
    assert wait_for_status(seen, "succeeded").result == mode
