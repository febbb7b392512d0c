"""A project on django-tenants. The test copies the module `shop.tenants` out of the docs."""

import json
import os

SECRET_KEY = "lab"
SHARED_APPS = ["django_tenants", "django.contrib.contenttypes", "jobmaster", "tests.lab.tenants"]
TENANT_APPS = ["django.contrib.contenttypes"]
INSTALLED_APPS = SHARED_APPS
TENANT_MODEL = "tenants.Customer"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
DATABASES = {"default": json.loads(os.environ["LAB_DATABASE"]) | {"ENGINE": "django_tenants.postgresql_backend"}}
TENANT_LIMIT_SET_CALLS = bool(os.environ.get("LAB_LIMITS_SET_CALLS"))
JOBMASTER = {"MIDDLEWARE": os.environ["LAB_MIDDLEWARE"].split()}
