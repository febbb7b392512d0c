"""A supervisor's main thread sends a statement on another thread's connection, and must never be held up by it."""

import pytest
from django.db import connection

from jobmaster.store.db.dialects import postgresql_plans, postgresql_prepared
from jobmaster.store.db.dialects.postgresql_plans import USES_WORTH_A_PLAN
from tests.support.proxy import Proxy

pytestmark = [pytest.mark.postgresql, pytest.mark.direct, pytest.mark.django_db]

SQL = "SELECT length($1::text)"


def test_a_silent_network_holds_up_neither_sending_nor_waiting(monkeypatch):
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 1000)
    monkeypatch.setattr(postgresql_prepared, "_sessions", {})
    own = connection.copy()
    with Proxy(int(own.settings_dict["PORT"])) as proxy:
        own.settings_dict.update(PORT=proxy.port, OPTIONS={})
        own.ensure_connection()
        for _ in range(USES_WORTH_A_PLAN + 1):
            postgresql_prepared.first_column(own, SQL, ["x"])
        loan = postgresql_prepared.Loan(own)
        proxy.go_silent()
        # So a full buffer would not hold it up either.
        assert own.connection.pgconn.nonblocking
        assert loan.send(SQL, ["x"]) and not loan.wait(0.001)
        proxy.cut()
        assert loan.wait(None) and loan.answer is None
    own.close()
