"""Changing the job table's indexes while jobs are being enqueued. The migration must have `atomic = False`.

Django's own concurrent operations refuse SQLite, and cannot be run again after they were interrupted.
"""

from django.db import migrations


def _drop(schema_editor, name):
    concurrently = "CONCURRENTLY" if schema_editor.connection.vendor == "postgresql" else ""
    schema_editor.execute(f"DROP INDEX {concurrently} IF EXISTS {schema_editor.quote_name(name)}")


def _build(schema_editor, model, index):
    # An interrupted build leaves an invalid index behind.
    _drop(schema_editor, index.name)
    options = {"concurrently": True} if schema_editor.connection.vendor == "postgresql" else {}
    schema_editor.add_index(model, index, **options)


class AddIndexWithoutBlocking(migrations.AddIndex):
    def database_forwards(self, app_label, schema_editor, from_state, to_state):
        model = to_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            _build(schema_editor, model, self.index)

    def database_backwards(self, app_label, schema_editor, from_state, to_state):
        model = from_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            _drop(schema_editor, self.index.name)


class RemoveIndexWithoutBlocking(migrations.RemoveIndex):
    def database_forwards(self, app_label, schema_editor, from_state, to_state):
        self._adding(app_label, from_state).database_backwards(app_label, schema_editor, from_state, to_state)

    def database_backwards(self, app_label, schema_editor, from_state, to_state):
        self._adding(app_label, to_state).database_forwards(app_label, schema_editor, from_state, to_state)

    def _adding(self, app_label, state):
        index = state.models[app_label, self.model_name_lower].get_index_by_name(self.name)
        return AddIndexWithoutBlocking(self.model_name, index)
