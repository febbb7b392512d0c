"""Sentry's SDK, versions 2 and 3."""
