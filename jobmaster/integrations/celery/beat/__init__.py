"""What Celery's beat would run, as schedules: the entries of `beat_schedule`, and django-celery-beat's rows."""
