import pytest
from django.conf import settings

from tests.upgrade.site import Site


@pytest.fixture(scope="session")
def new_site(request, tmp_path_factory):
    """Makes a project with two empty databases, of the kind that the tests run on."""
    server = None if settings.TEST_DATABASE == "sqlite" else request.getfixturevalue("postgres")
    return lambda: Site(tmp_path_factory.mktemp("upgrade"), server)
