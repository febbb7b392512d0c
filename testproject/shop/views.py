from decimal import Decimal

from django.contrib import messages
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from testproject.shop import jobs
from testproject.shop.models import Export, Order, Product
from testproject.shop.orders import place_random_order


def home(request: HttpRequest) -> HttpResponse:
    orders = Order.objects.select_related("customer", "product").order_by("-pk")[:10]
    return render(request, "shop/home.html", {"orders": orders})


@require_POST
def place_order(request: HttpRequest) -> HttpResponse:
    messages.success(request, f"{place_random_order()} is placed. Its receipt and webhook are on their way.")
    return redirect("home")


@require_POST
@transaction.atomic
def change_prices(request: HttpRequest) -> HttpResponse:
    Product.objects.update(price=F("price") + Decimal("0.10"))
    reindex = jobs.reindex_catalogue.using(run_after="10s").enqueue()
    messages.success(request, f"Prices are up. The catalogue is reindexed once, at {reindex.run_after:%H:%M:%S} UTC.")
    return redirect("home")


@require_POST
def start_billing(request: HttpRequest) -> HttpResponse:
    jobs.run_billing.enqueue()
    messages.success(request, "Billing has started: one charge for each customer, then a summary.")
    return redirect("home")


@require_POST
@transaction.atomic
def start_export(request: HttpRequest) -> HttpResponse:
    export = Export.objects.create()
    export.job = jobs.export_orders.enqueue(export.pk)
    export.save()
    return redirect("export", export.pk)


def export(request: HttpRequest, pk: int) -> HttpResponse:
    return render(
        request, "shop/export.html", {"export": get_object_or_404(Export.objects.select_related("job"), pk=pk)}
    )


def download(request: HttpRequest, pk: int) -> HttpResponse:
    return HttpResponse(get_object_or_404(Export, pk=pk).content, content_type="text/csv")
