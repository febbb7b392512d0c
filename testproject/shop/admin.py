from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest

from jobmaster.admin import JobsPanel
from testproject.shop import fulfilment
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
    actions = ["approve", "turn_down"]

    def has_add_permission(self, request: Any) -> bool:
        return False

    @admin.action(description="Approve the selected orders", permissions=["change"])
    def approve(self, request: HttpRequest, orders: QuerySet[Order]) -> None:
        self._decide(request, orders, is_approved=True)

    @admin.action(description="Turn down and refund the selected orders", permissions=["change"])
    def turn_down(self, request: HttpRequest, orders: QuerySet[Order]) -> None:
        self._decide(request, orders, is_approved=False)

    def _decide(self, request: HttpRequest, orders: QuerySet[Order], *, is_approved: bool) -> None:
        counted = [fulfilment.decide(order, is_approved=is_approved) for order in orders.iterator()]
        if any(counted):
            messages.success(request, f"{'Approved' if is_approved else 'Turned down'} {sum(counted)} order(s).")
        if not all(counted):
            messages.warning(request, f"{counted.count(False)} order(s) had been decided already.")


@admin.register(Customer)
class CustomerAdmin(JobsPanel, ModelAdmin):
    list_display = ["name", "email"]
