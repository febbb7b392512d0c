import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

VIEWER = ("view_job", "view_schedule", "view_worker", "view_cluster", "view_log")


def staff_user(*codenames):
    user = User.objects.create(username=f"user {User.objects.count()}", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="jobmaster", codename__in=codenames))
    assert user.user_permissions.count() == len(set(codenames))
    return user


@pytest.fixture
def staff():
    """A client for a member of staff with just these permissions."""

    def log_in(*codenames):
        client = Client()
        client.force_login(staff_user(*codenames))
        return client

    return log_in
