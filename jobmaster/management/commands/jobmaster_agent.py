import os
import socket
import sys
from importlib.util import find_spec
from typing import Any

from django.core.management import CommandError

import jobmaster
from jobmaster.api import registry
from jobmaster.conf import get_settings
from jobmaster.management.process_command import ProcessCommand, plain_errors
from jobmaster.process import console
from jobmaster.values import bounds


class Command(ProcessCommand):
    help = "Dial out to a hub, so that its admin can watch and operate this installation."

    def handle(self, *args: Any, **options: Any) -> None:
        settings = get_settings().agent
        if not settings.hub_url:
            raise CommandError("Set JOBMASTER['AGENT']['HUB_URL'] to the URL of the hub's agents/.")
        if not find_spec("httpx"):
            raise CommandError("The agent needs an extra: pip install 'django-jobmaster[agent]'")
        from jobmaster.agents.agent.link import Link
        from jobmaster.agents.agent.process import AgentProcess

        console.set_up(sys.stdout, options["verbosity"])
        # The database is left alone: an agent that starts during an outage tells the hub of it.
        with plain_errors():
            registry.discover()
            link = Link(settings)
        console.console.info("jobmaster %s agent, pid %d. Hub: %s", jobmaster.__version__, os.getpid(), link.url)
        if not settings.read_only and not settings.is_job_type_allowed:
            console.console.info("AGENT['IS_JOB_TYPE_ALLOWED'] is not set, so every change will be refused.")
        AgentProcess(settings.name or socket.gethostname()[: bounds.SHORT_NAME_LENGTH], link).run()
