"""Many clients, and many rows."""

import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import pytest
from django.db import connection, connections, transaction

from jobmaster import Priority
from jobmaster.models import Job
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.db import clock
from jobmaster.store.jobs import claim
from testproject.shop.models import Customer, Order, Payment, Product
from tests.lab import jobs
from tests.support.postgres import free_port
from tests.support.waiting import PATIENCE, wait_for, wait_until_finished

CLIENTS = 50
BACKLOG = 500_000
# The ten rows and their index entries are written, too. One pass over a backlog would read thousands.
FEW_PAGES = 300


@pytest.mark.postgresql
@pytest.mark.direct
def test_commits_do_not_queue_behind_notify(transactional_db, postgres):
    """Every transaction that has sent a NOTIFY takes one lock to commit. Here somebody holds it."""
    all_inside, is_over = threading.Barrier(CLIENTS, timeout=PATIENCE), threading.Event()

    def keep_notifying():
        while not is_over.is_set():
            notifier.execute("INSERT INTO lab_note (text) VALUES (''); NOTIFY somebody")

    def client(number):
        with transaction.atomic():
            jobs.echo.enqueue(number)
            all_inside.wait()
        connections.close_all()

    name = connection.settings_dict["NAME"]
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = %s"
    with postgres.connect(name) as admin, postgres.connect(name) as notifier, ThreadPoolExecutor(CLIENTS + 1) as pool:
        # The notifier's commit waits for a standby that never comes, and keeps the lock meanwhile.
        admin.execute(f"ALTER DATABASE {name} SET synchronous_commit = local")
        admin.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        try:
            admin.execute("SET synchronous_commit = local; SELECT pg_reload_conf()")
            stuck = pool.submit(keep_notifying)
            wait_for(lambda: admin.execute(waiting, ["SyncRep"]).fetchone()[0])
            clients = [pool.submit(client, number) for number in range(CLIENTS)]
            wait_for(lambda: Job.objects.count() == CLIENTS)
            # Their hints do wait, which shows that it is the right lock.
            wait_for(lambda: admin.execute(waiting, ["object"]).fetchone()[0])
        finally:
            is_over.set()
            admin.execute("ALTER SYSTEM RESET synchronous_standby_names")
            admin.execute(f"ALTER DATABASE {name} RESET synchronous_commit; SELECT pg_reload_conf()")
        for done in (stuck, *clients):
            done.result()


def add_copies(job, count):
    columns = [field.column for field in Job._meta.concrete_fields]
    values = {"id": "lpad(to_hex(%(first)s + n), 32, '0')::uuid", "run_after": "run_after + n * interval '1 us'"}
    connection.cursor().execute(
        f"INSERT INTO jobmaster_job ({', '.join(columns)}) SELECT {', '.join(values.get(c, c) for c in columns)} "
        "FROM jobmaster_job, generate_series(1, %(count)s) AS n WHERE id = %(id)s",
        {"first": Job.objects.count(), "count": count, "id": job.pk},
    )


def with_pages_read(work):
    """Its result, and the pages of the job table and its indexes that it fetched. Call it in a transaction."""
    fetched = """
        SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE oid = 'jobmaster_job'::regclass
            OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'jobmaster_job'::regclass)
    """
    (before,) = connection.cursor().execute(fetched).fetchone()
    result = work()
    return result, connection.cursor().execute(fetched).fetchone()[0] - before


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_ten_due_jobs_among_a_million_are_found_and_claimed_in_a_few_pages(db):
    """All in one transaction, so that no vacuum makes statistics before their time."""
    cluster = clusters.get()
    lanes.set_paused(cluster, "paused", True)
    add_copies(jobs.echo.using(priority=Priority.HIGH, run_after="9m").enqueue(), BACKLOG)
    add_copies(jobs.echo.using(lane="paused").enqueue(), BACKLOG)
    claimant, quotas = claim.Claimant(uuid4(), frozenset([jobs.echo.name])), dict.fromkeys(Priority.values, 100)
    pages = {}
    for statistics in ("without statistics", "with statistics"):
        due = {str(pk) for pk in jobs.echo.enqueue_many([()] * 10)}
        if statistics == "with statistics":
            connection.cursor().execute("ANALYZE jobmaster_job")
        now = clock.now("default")
        buckets, pages["survey", statistics] = with_pages_read(lambda now=now: lanes.survey(cluster, now))
        assert {bucket.lane for bucket in buckets if bucket.first_at <= now} == {"default", "paused"}
        for lane, expected in (("default", due), ("paused", set())):
            batch, pages[lane, statistics] = with_pages_read(
                lambda lane=lane: claim.claim(cluster, claimant, lane, quotas, {})
            )
            assert {taken.job.id for taken in batch.claims} == expected
        held, pages["own claims", statistics] = with_pages_read(lambda: claim.claimed_by("default", claimant.worker_id))
        assert due <= {pk for pk, _ in held}
    print(pages)
    assert pages["default", "with statistics"] > 0
    assert max(pages.values()) < FEW_PAGES, pages


@pytest.mark.slow
@pytest.mark.sqlite
def test_a_web_server_and_two_workers_write_to_sqlite_at_once(processes):
    Customer.objects.create(name="A customer", email="customer@example.com")
    Product.objects.create(name="A product", price=1)
    port, token = free_port(), "t" * 32
    server = processes.start("runserver", f"127.0.0.1:{port}", "--noreload")
    workers = [processes.worker("--lane", "default") for _ in range(2)]
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def visit(path, form=None):
        headers = {"Cookie": f"csrftoken={token}", "X-CSRFToken": token}
        with browser.open(urllib.request.Request(f"http://127.0.0.1:{port}/{path}", form, headers), timeout=60) as page:
            return page.status

    def is_serving():
        with suppress(OSError):
            return visit("")

    wait_for(is_serving)
    with ThreadPoolExecutor(4) as pool:
        # Both views read and then write in one transaction, which is what SQLite refuses most readily.
        posts = [pool.submit(visit, path, b"") for path in ["orders/", "orders/", "prices/"] * 30]
        notes = 0
        while not all(post.done() for post in posts):
            notes += len(jobs.write_note.enqueue_many([("text",)] * 20))
            jobs.talk.using(concurrency_limit=1).enqueue(5)
            wait_for(lambda: Job.objects.filter(name=jobs.write_note.name, finished_at=None).count() < 20)
    assert {post.result() for post in posts} == {200}
    flows = Job.objects.filter(name__endswith="fulfil_order")
    wait_for(lambda: set(flows.values_list("status", flat=True)) == {"held"})
    assert (Payment.objects.count(), flows.filter(failures__isnull=False).count()) == (60, 0)
    served = Job.objects.filter(lane="default").exclude(name__endswith="reindex_catalogue").exclude(pk__in=flows)
    wait_until_finished(served)
    assert set(served.values_list("status", "attempts")) == {("succeeded", 1)}
    assert (Order.objects.count(), served.filter(name=jobs.write_note.name).count()) == (60, notes)
    assert not [process for process in (server, *workers) if "locked" in process.output]
