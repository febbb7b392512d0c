from django.urls import URLPattern, URLResolver, include, path, re_path

from jobmaster.monitoring import views

app_name = "jobmaster"
urlpatterns: list[URLPattern | URLResolver] = [
    re_path(r"^health/?$", views.health_view, name="health"),
    re_path(r"^metrics/?$", views.metrics_view, name="metrics"),
    path("agents/", include("jobmaster.agents.hub.views")),
]
