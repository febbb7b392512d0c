"""Singletons, concurrency limits and rate limits. Use is counted from the jobs themselves, so it cannot leak."""
