import pytest
from django.db import DataError, connection

from jobmaster.store.db.dialects import postgresql_plans
from jobmaster.store.db.dialects.postgresql_sessions import PostgreSQLSession

pytestmark = [pytest.mark.postgresql, pytest.mark.direct, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 1000)
    own = connection.copy()
    own.connect()
    yield PostgreSQLSession(own, "a label")
    own.close()


def echo_often(session, text="it's 100% \\ ü"):
    for _ in range(2 * postgresql_plans.USES_WORTH_A_PLAN):
        result = postgresql_plans.execute(session.connection, "SELECT %s::text, %s::int", [text, None])
        assert (result.get_value(0, 0).decode(), result.get_value(0, 1)) == (text, None)
    with session.connection.cursor() as cursor:
        return cursor.execute("SELECT prepare_time FROM pg_prepared_statements").fetchall()


def test_a_plan_is_kept_for_a_while_and_then_made_anew(session, monkeypatch):
    (first,) = echo_often(session)
    assert echo_often(session) == [first]
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 0)
    echo_often(session)
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 1000)
    assert echo_often(session) > [first]


def test_a_job_may_deallocate_the_plans(session):
    assert echo_often(session)
    session.connection.cursor().execute("DEALLOCATE ALL")
    assert not echo_often(session)
    assert session.reset()
    assert echo_often(session)


def test_an_error_is_djangos(session):
    with pytest.raises(DataError):
        postgresql_plans.execute(session.connection, "SELECT 1", [], then="SELECT 1 / 0")
