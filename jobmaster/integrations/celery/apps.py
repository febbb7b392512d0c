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
        from jobmaster.integrations.celery.beat import command
        from jobmaster.integrations.celery.checks import check_beat_schedule, check_broker, check_periodic_tasks
        from jobmaster.management.subcommands import schedules

        lifecycle.connect()
        checks.register(check_broker)
        checks.register(check_beat_schedule)
        checks.register(check_periodic_tasks)
        if command.add_to not in schedules.extensions:
            schedules.extensions.append(command.add_to)
        if discovery.discover not in registry.sources:
            registry.sources.append(discovery.discover)
            HOUSEKEEPING.append(retention.DUTY)
