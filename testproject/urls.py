from django.contrib import admin
from django.urls import include, path

from testproject.shop import views

urlpatterns = [
    path("", views.home, name="home"),
    path("orders/", views.place_order, name="place-order"),
    path("prices/", views.change_prices, name="change-prices"),
    path("billing/", views.start_billing, name="start-billing"),
    path("exports/", views.start_export, name="start-export"),
    path("exports/<int:pk>/", views.export, name="export"),
    path("exports/<int:pk>/orders.csv", views.download, name="download"),
    path("admin/", admin.site.urls),
    path("jobmaster/", include("jobmaster.urls")),
]
