"""Health and metrics. Nothing here writes."""
