import json
from io import StringIO

import pytest
from django.core.management import call_command


@pytest.fixture
def run():
    """Run `manage.py jobmaster`. Returns what it printed, parsed if that is JSON."""

    def run(*arguments):
        output = StringIO()
        call_command("jobmaster", *map(str, arguments), stdout=output)
        return json.loads(output.getvalue()) if {"--json", "export"} & {*arguments} else output.getvalue()

    return run
