from django.urls import URLPattern, URLResolver, path

from jobmaster.monitoring import views

app_name = "jobmaster"
urlpatterns: list[URLPattern | URLResolver] = [
    path("health", views.health_view, name="health"),
    path("metrics", views.metrics_view, name="metrics"),
]
