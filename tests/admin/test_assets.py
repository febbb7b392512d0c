import copy
import re

import django
import pytest

from tests.admin.pages import ADMIN

pytestmark = pytest.mark.django_db


def our_assets(response):
    found = re.findall(r"<(?:script|link)[^>]*static/jobmaster/[^>]*>", response.text)
    assert len(found) >= 4
    return found


@pytest.mark.skipif(django.VERSION < (6, 0), reason="Django has nonces from 6.0")
@pytest.mark.parametrize("path", ["", "job/", "schedule/add/", "cluster/add/"])
def test_our_assets_carry_the_nonce_of_the_policy(admin_client, settings, path):
    from django.utils.csp import CSP

    templates = copy.deepcopy(settings.TEMPLATES)
    templates[0]["OPTIONS"]["context_processors"].append("django.template.context_processors.csp")
    settings.TEMPLATES, settings.SECURE_CSP = templates, {"default-src": [CSP.NONCE]}
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csp.ContentSecurityPolicyMiddleware"]
    response = admin_client.get(ADMIN + path)
    (nonce,) = re.findall("'nonce-(.*?)'", response["Content-Security-Policy"])
    assert all(f'nonce="{nonce}"' in tag for tag in our_assets(response))


def test_without_a_policy_they_carry_none(admin_client):
    assert not any("nonce" in tag for tag in our_assets(admin_client.get(ADMIN)))
