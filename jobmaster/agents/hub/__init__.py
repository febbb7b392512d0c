"""The hub's side: the URLs that agents call, and how the admin asks."""
