from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

from jobmaster.conf import get_settings
from jobmaster.conf.loading import import_callables
from jobmaster.telemetry import observers


class JobMasterConfig(AppConfig):
    name = "jobmaster"
    verbose_name = _("Jobmaster")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from jobmaster.checks import check_disabled_priorities, check_driver, check_project, check_retention
        from jobmaster.store.cluster import clusters

        # Not system checks, because a WSGI server runs none.
        import_callables(get_settings())
        check_disabled_priorities()

        # So that Sentry masks jobs' arguments from the first statement on.
        observers.active()

        checks.register(check_project)
        checks.register(check_driver)
        checks.register(check_retention, deploy=True)
        post_migrate.connect(clusters.create_declared, sender=self)
        connection_created.connect(clusters.set_up_connection)
