from django.urls import URLPattern, URLResolver

app_name = "jobmaster"
urlpatterns: list[URLPattern | URLResolver] = []
