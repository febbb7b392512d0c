from django.contrib.admin import AdminSite, ModelAdmin
from django.contrib.auth.models import Group
from django.urls import path

from jobmaster.admin import JobsPanel, register


class GroupAdmin(JobsPanel, ModelAdmin):
    pass


site = AdminSite(name="operations")
register(site)
site.register(Group, GroupAdmin)
urlpatterns = [path("ops/", site.urls)]
