"""The examples of docs/steps.md."""

from types import SimpleNamespace

import pytest

from jobmaster import get_job
from jobmaster.models import Job
from jobmaster.testing import drain
from testproject.shop.models import Customer, Order, Product
from tests.support.examples import examples_of
from tests.support.processes import ROOT


class Services:
    """The payment provider and the mail server, whose first try fails if it is told to."""

    def __init__(self):
        self.calls, self.is_down = [], False

    def charge(self, order_id, idempotency_key):
        self.calls.append(idempotency_key)
        return "ref-1"

    def refund(self, order_id):
        self.calls.append("refund")

    def send(self, order_id, text):
        was_down, self.is_down = self.is_down, False
        if was_down:
            raise ConnectionError
        self.calls.append(text)

    async def asend(self, order_id, text):
        self.send(order_id, text)


@pytest.fixture
def guide():
    services = Services()
    names = {"__name__": "guide", "Order": Order, "Job": Job, "payments": services, "mailer": services}
    for block in examples_of(ROOT / "docs/steps.md"):
        exec(block, names)
    return SimpleNamespace(**names)


@pytest.fixture
def order(db):
    product = Product.objects.create(name="Tea", price=5)
    return Order.objects.create(customer=Customer.objects.create(name="Ann"), product=product, total=5)


def test_the_surcharge_and_the_payment(guide, order):
    guide.mailer.is_down = True
    guide.add_surcharge.enqueue(order.pk, 2)
    guide.take_payment.enqueue(order.pk)
    drain(advance="1m", raise_errors=False, interrupt=True)
    order.refresh_from_db()
    assert (order.total, order.receipt, guide.mailer.calls) == (7, "ref-1", [f"order-{order.pk}", "Thank you"])


def test_the_waits(guide, order):
    guide.follow_up.enqueue(order.pk)
    guide.remind.enqueue()
    unanswered, book = guide.refund.enqueue(order.pk), guide.render_book.enqueue(2)
    drain(advance="15d", interrupt=True)
    assert guide.mailer.calls == ["Your order is on its way", "The reminders are out", "How was it?"]
    assert [get_job(one.pk).result for one in (unanswered, book)] == ["nobody answered", ["page 0", "page 1"]]


def test_the_backfill(guide, order):
    Order.objects.create(customer=order.customer, product=order.product, total=1)
    guide.backfill_receipts.enqueue()
    assert (drain(interrupt=True)[-1].result, Order.objects.filter(receipt="").count()) == (2, 0)


def test_its_test(guide, order):
    guide.test_a_refund_waits_for_its_approval(order)
