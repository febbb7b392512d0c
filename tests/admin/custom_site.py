from django.contrib.admin import AdminSite
from django.urls import path

from jobmaster.admin import register

site = AdminSite(name="operations")
register(site)
urlpatterns = [path("ops/", site.urls)]
