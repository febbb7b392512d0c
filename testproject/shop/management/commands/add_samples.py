from decimal import Decimal
from typing import Any

from django.core.management import BaseCommand

from testproject.shop import jobs
from testproject.shop.models import Customer, Product
from testproject.shop.orders import place_random_order

TEAS = {"Assam": "6.50", "Darjeeling": "9.80", "Sencha": "8.20", "Oolong": "11.00", "Rooibos": "4.90"}


class Command(BaseCommand):
    help = "Fill an empty shop with products, customers, orders and jobs."

    def handle(self, *args: Any, **options: Any) -> None:
        if Customer.objects.exists():
            return
        Product.objects.bulk_create(Product(name=name, price=Decimal(price)) for name, price in TEAS.items())
        Customer.objects.bulk_create(Customer(name=f"Tea room {n}", email=f"room{n}@example.com") for n in range(1, 31))
        # The receipts of this one fail until its address is corrected.
        Customer.objects.filter(name="Tea room 17").update(email="room17@example.invalid")
        for customer in list(Customer.objects.order_by("pk")) * 5:
            place_random_order(customer)
        jobs.run_billing.enqueue()
        jobs.reindex_catalogue.using(run_after="1h", unique_key="nightly").enqueue()
        # There is no such order, so the admin has a traceback to show.
        jobs.send_receipt.using(max_retries=1, retry_delay="2s").enqueue(0)
