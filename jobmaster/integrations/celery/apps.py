from django.apps import AppConfig
from django.core import checks
from django.utils.translation import gettext_lazy as _


class CeleryConfig(AppConfig):
    name = "jobmaster.integrations.celery"
    label = "jobmaster_celery"
    verbose_name = _("Celery tasks on jobmaster")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from jobmaster.api import registry
        from jobmaster.coordinator.duties import HOUSEKEEPING
        from jobmaster.integrations.celery import discovery, lifecycle, retention
        from jobmaster.integrations.celery.checks import check_broker

        lifecycle.connect()
        checks.register(check_broker)
        if discovery.discover not in registry.sources:
            registry.sources.append(discovery.discover)
            HOUSEKEEPING.append(retention.DUTY)
