from datetime import timedelta

import pytest

from jobmaster.store.db import clock


@pytest.fixture
def later():
    yield lambda **delay: clock.set_ahead(timedelta(**delay), lambda: True)
    clock.set_ahead(timedelta(0), lambda: False)
