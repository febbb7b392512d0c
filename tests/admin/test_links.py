import re
from html import unescape
from urllib.parse import urljoin, urlsplit

import pytest

from tests.admin.pages import ADMIN, populate

pytestmark = [pytest.mark.django_db, pytest.mark.slow]


@pytest.mark.parametrize(
    "codenames",
    [
        ["view_job"],
        ["view_job", "view_job_payload"],
        ["view_worker"],
        ["view_schedule"],
        ["view_cluster"],
        ["view_log", "view_job_payload"],
        ["enqueue_job"],
        ["add_schedule", "enqueue_job"],
        ["view_schedule", "delete_schedule"],
        ["view_cluster", "purge_job"],
    ],
    ids="+".join,
)
def test_no_page_links_to_one_that_its_user_may_not_open(staff, codenames):
    client, statuses, dead_ends = staff(*codenames), {}, set()
    for name, path in populate().items():
        if (page := client.get(ADMIN + path)).status_code == 200:
            for link in re.findall(r'<a [^>]*href="([^"#]+)"', page.text):
                target = urlsplit(urljoin(ADMIN + path, unescape(link)))
                if target.path.startswith(ADMIN) and target.path not in statuses:
                    statuses[target.path] = client.get(target.geturl(), follow=True).status_code
                if statuses.get(target.path, 200) != 200:
                    dead_ends.add((name, target.path))
    assert dead_ends == set()
