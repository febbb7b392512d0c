"""The smallest Django project that can host each queue. It is its own only app."""
