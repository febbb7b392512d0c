from django.apps import AppConfig
from django.conf import settings

from jobmaster.api import registry


class LabConfig(AppConfig):
    name = "tests.lab"

    def ready(self):
        # The shop's schedules would add jobs to every test that starts a worker.
        import testproject.shop.jobs  # noqa: F401

        if not getattr(settings, "LAB_KEEPS_SHOP_SCHEDULES", False):
            registry.schedules.clear()
