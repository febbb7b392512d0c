from django.urls import include, path
from unfold.admin import ModelAdmin
from unfold.sites import UnfoldAdminSite

from jobmaster.admin import JobsPanel, register
from testproject.shop.models import Customer


class CustomerAdmin(JobsPanel, ModelAdmin):
    pass


site = UnfoldAdminSite()
register(site)
site.register(Customer, CustomerAdmin)
urlpatterns = [path("admin/", site.urls), path("jobmaster/", include("jobmaster.urls"))]
