"""What the project's own tools are told about jobs."""
