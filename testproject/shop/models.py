from django.db import models

from jobmaster.models import Job


class Customer(models.Model):
    name = models.CharField(max_length=100)
    email = models.EmailField()

    def __str__(self) -> str:
        return self.name


class Product(models.Model):
    name = models.CharField(max_length=100)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    search_text = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    product = models.ForeignKey(Product, models.PROTECT)
    total = models.DecimalField(max_digits=8, decimal_places=2)
    placed_at = models.DateTimeField(auto_now_add=True)
    receipt = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"


class Payment(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="payments")
    amount = models.DecimalField(max_digits=8, decimal_places=2)
    reference = models.CharField(max_length=20)
    is_refunded = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.reference


class Export(models.Model):
    # SET_NULL lets retention remove the job and keep the export.
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    content = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Export {self.pk}"
