from tests.lab.models import Note

Note.objects.count()
