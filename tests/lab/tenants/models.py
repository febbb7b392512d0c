from django_tenants.models import TenantMixin


class Customer(TenantMixin):
    pass
