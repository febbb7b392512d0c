import pytest

from jobmaster.models import Cluster, Schedule
from tests.admin.pages import ADMIN, form_data
from tests.store.rows import hourly

pytestmark = pytest.mark.django_db


def test_a_cluster_form_opened_earlier_clears_nobodys_archive(admin_client):
    Cluster.objects.create(name="attic", mode="archived")
    url = f"{ADMIN}cluster/default/change/"
    opened = form_data(admin_client.get(url))
    Cluster.objects.filter(name="default").update(archive_to="attic")
    assert "changed since you opened" in admin_client.post(url, opened | {"default_max_retries": 8}).text
    assert admin_client.post(url, form_data(admin_client.get(url)) | {"default_max_retries": 8}).status_code == 302
    assert Cluster.objects.values_list("archive_to", "default_max_retries").get(name="default") == ("attic", 8)


@pytest.mark.parametrize("change", [{"status": "paused"}, {"every": "2h"}])
def test_a_schedule_form_opened_earlier_undoes_no_pause_or_retiming(admin_client, change):
    url = f"{ADMIN}schedule/{hourly().pk}/change/"
    opened = form_data(admin_client.get(url))
    Schedule.objects.update(**change)
    assert "changed since you opened" in admin_client.post(url, opened | {"lane": "mail"}).text
    assert admin_client.post(url, form_data(admin_client.get(url)) | {"lane": "mail"}).status_code == 302
    assert Schedule.objects.filter(lane="mail", **change).exists()
