from typing import TYPE_CHECKING, Any

from django.contrib import admin

from jobmaster.admin import JobsPanel
from testproject.shop.models import Customer, Order

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


@admin.register(Order)
class OrderAdmin(JobsPanel, ModelAdmin):
    """The page of order 17 lists the jobs that are tagged "order:17"."""

    list_display = ["__str__", "customer", "product", "total", "placed_at"]
    search_fields = ["id__iexact", "customer__name"]
    readonly_fields = ["customer", "product", "total", "placed_at", "receipt"]

    def has_add_permission(self, request: Any) -> bool:
        return False


@admin.register(Customer)
class CustomerAdmin(JobsPanel, ModelAdmin):
    list_display = ["name", "email"]
