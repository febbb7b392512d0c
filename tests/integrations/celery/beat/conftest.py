import pytest

from jobmaster.api import registry


@pytest.fixture
def set_up(app, settings):
    """Gives the project more of Celery's settings: `set_up(BEAT_SCHEDULE={...})`."""

    def set_up(**more):
        for name, value in more.items():
            setattr(settings, f"CELERY_{name}", value)
        registry.discover()

    return set_up
