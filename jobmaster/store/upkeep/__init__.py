"""A cluster's long tasks. Each goes in small transactions, may be interrupted, and may run beside itself."""
