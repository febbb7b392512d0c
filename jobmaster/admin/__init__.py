"""The admin's pages. They are thin: `monitoring` reads, and `store` changes."""

from django.contrib import admin

from jobmaster.admin.agents import AgentAdmin
from jobmaster.admin.clusters import ClusterAdmin
from jobmaster.admin.jobs import JobAdmin
from jobmaster.admin.logs import LogAdmin
from jobmaster.admin.panel import JobsPanel
from jobmaster.admin.schedules import ScheduleAdmin
from jobmaster.admin.workers import WorkerAdmin
from jobmaster.models import Agent, Cluster, Job, Log, Schedule, Worker

__all__ = ["JobsPanel", "register"]


def register(site: admin.AdminSite) -> None:
    """Put the dashboard and every page on a site. The default site has them already."""
    site.register(Job, JobAdmin)
    site.register(Schedule, ScheduleAdmin)
    site.register(Worker, WorkerAdmin)
    site.register(Cluster, ClusterAdmin)
    site.register(Log, LogAdmin)
    site.register(Agent, AgentAdmin)


register(admin.site)
