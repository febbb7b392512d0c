import csv
import io
import logging
import time
from decimal import Decimal
from uuid import UUID

from django.core.management import call_command
from django.db.models import Sum

import jobmaster
from jobmaster import JobContext, Priority, job
from jobmaster.models import Job
from testproject.shop import fulfilment  # noqa: F401  (workers look only in jobs.py)
from testproject.shop.models import Customer, Export, Order, Product

logger = logging.getLogger(__name__)


@job(priority=Priority.HIGH, timeout="30s", max_retries=5, tags=["order:{order_id}"])
def send_receipt(order_id: int) -> None:
    """The demo has no mail server, so the receipt is kept on the order."""
    order = Order.objects.select_related("customer", "product").get(pk=order_id)
    if (address := order.customer.email).endswith(".invalid"):
        raise jobmaster.Fail(f"The mail server refused {address}. Correct the customer's address, and retry.")
    order.receipt = f"Thank you, {order.customer.name}. You paid {order.total} for {order.product.name}."
    order.save(update_fields=["receipt"])
    logger.info("Receipt for order %s sent to %s", order.pk, address)


@job(lane="exports", timeout="10m", takes_context=True)
def export_orders(context: JobContext, export_id: int, seconds: float = 60) -> dict[str, int]:
    """It dawdles, so that there is time to watch its progress, or to cancel it."""
    total = Order.objects.count()
    logger.info("Exporting %d orders", total)
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["order", "customer", "product", "total", "placed at"])
    rows = Order.objects.order_by("pk").values_list("pk", "customer__name", "product__name", "total", "placed_at")
    for done, row in enumerate(rows.iterator(), 1):
        writer.writerow(row)
        context.progress(done, total, f"Order {row[0]}")
        time.sleep(seconds / total)
    Export.objects.filter(pk=export_id).update(content=output.getvalue())
    logger.info("Wrote %d characters", output.tell())
    return {"rows": total}


@job(unique_key="catalogue", priority=Priority.LOW)
def reindex_catalogue() -> int:
    """Enqueued with a delay after every change. A burst of changes gives one run, and none is missed."""
    products = list(Product.objects.all())
    for product in products:
        product.search_text = f"{product.name} {product.price}".lower()
    return Product.objects.bulk_update(products, ["search_text"])


@job(
    shared=True,
    lane="webhooks",
    rate_limit="5/10s",
    rate_key="webhooks:{customer_id}",
    retry_delay=["5s", "1m", "10m"],
    tags=["customer:{customer_id}"],
)
def deliver_webhook(customer_id: int, event: str, signing_secret: str) -> None:
    """Stands in for an HTTP call, which mostly waits and so shares its process. The admin masks the secret."""
    if customer_id == 13:
        raise ConnectionError(f"HTTP 503 from https://room{customer_id}.example.com/hooks")
    logger.info("Delivered %s to customer %s", event, customer_id)


@job
def report_failed_charge(job_id: UUID) -> None:
    logger.warning("Somebody should look at this charge: %s", jobmaster.get_job(job_id).error)


@job(concurrency_limit=2, max_retries=0, on_failure=report_failed_charge, tags=["customer:{customer_id}"])
def charge_customer(customer_id: int) -> Decimal:
    """With no retries it starts at most once."""
    customer = Customer.objects.get(pk=customer_id)
    if customer.pk % 7 == 0:
        raise jobmaster.Fail(f"The card of {customer.name} was declined. Ask for another, and retry.")
    return customer.orders.aggregate(due=Sum("total"))["due"] or Decimal(0)


@job(takes_context=True, allow_failed_dependencies=True)
def summarise_billing(context: JobContext) -> dict[str, object]:
    charges = context.dependencies
    amounts = charges.filter(status=Job.Status.SUCCEEDED).values_list("result", flat=True)
    return {"charged": sum(amounts.iterator()), "declined": charges.filter(status=Job.Status.FAILED).count()}


@jobmaster.schedule(every="1mo", misfire="catch_up")
@job
def run_billing() -> None:
    charges = charge_customer.enqueue_many((pk,) for pk in Customer.objects.values_list("pk", flat=True))
    summarise_billing.using(depends_on=charges).enqueue()


@jobmaster.schedule(name="sales-every-minute", cron="* * * * *")
@jobmaster.schedule(name="sales-on-weekday-mornings", cron="0 7 * * mon-fri", time_zone="Europe/Berlin")
@job
def report_sales() -> Decimal:
    return Order.objects.aggregate(sales=Sum("total"))["sales"] or Decimal(0)


@jobmaster.schedule(cron="@daily")
@job
def clear_sessions() -> None:
    call_command("clearsessions")
