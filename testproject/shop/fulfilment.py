"""An order's way from its payment to its follow-up, as one job that outlasts deploys and waits for a person."""

import logging
import secrets

import jobmaster
from jobmaster import JobContext, job
from jobmaster.models import Job
from testproject.shop.models import Order, Payment

logger = logging.getLogger(__name__)


@job(takes_context=True, tags=["order:{order_id}"])
def fulfil_order(context: JobContext, order_id: int) -> str:
    """Approve it from the list of orders, or send the signal from this job's page. The value false turns it down."""
    reference = context.step("charge", charge_card, order_id)
    context.atomic_step("book the payment", book_payment, order_id, reference)
    try:
        is_approved = context.receive("approval", timeout="7d") is not False
    except jobmaster.ReceiveTimeout:
        is_approved = False
    if not is_approved:
        context.atomic_step("refund", Payment.objects.filter(order_id=order_id).update, is_refunded=True)
        return "refunded"
    context.step("ship", logger.info, "Order %s has left the warehouse", order_id)
    # A real shop would wait for a week.
    context.sleep("time to try it", "1m")
    context.step("follow up", logger.info, "Asked the customer how they like order %s", order_id)
    return "shipped"


def charge_card(order_id: int) -> str:
    """Stands in for a payment provider, which would be given the order's id as an idempotency key."""
    logger.info("Charged the card for order %s", order_id)
    return f"ch_{secrets.token_hex(6)}"


def book_payment(order_id: int, reference: str) -> None:
    order = Order.objects.get(pk=order_id)
    Payment.objects.create(order=order, amount=order.total, reference=reference)


def decide(order: Order, *, is_approved: bool) -> bool:
    """Returns whether the decision counted. Only the first does."""
    flow = Job.objects.tagged(f"order:{order.pk}").filter(name=fulfil_order.name).first()
    return bool(flow and flow.signal("approval", is_approved))
