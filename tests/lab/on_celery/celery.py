from celery import Celery

app = Celery("on_celery")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
