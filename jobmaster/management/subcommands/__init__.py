"""The subcommands of `manage.py jobmaster`. Each module has an `add_to` that declares its own."""
