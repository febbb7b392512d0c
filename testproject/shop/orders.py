import random
import secrets

from django.db import transaction

from testproject.shop import jobs
from testproject.shop.fulfilment import fulfil_order
from testproject.shop.models import Customer, Order, Product


@transaction.atomic
def place_random_order(customer: Customer | None = None) -> Order:
    """The jobs exist only if the order does."""
    customer, product = customer or random.choice(Customer.objects.all()), random.choice(Product.objects.all())
    order = Order.objects.create(customer=customer, product=product, total=product.price)
    jobs.send_receipt.enqueue(order.pk)
    jobs.deliver_webhook.using(tags=[f"order:{order.pk}"]).enqueue(
        customer.pk, "order.placed", signing_secret=secrets.token_hex(8)
    )
    fulfil_order.enqueue(order.pk)
    return order
