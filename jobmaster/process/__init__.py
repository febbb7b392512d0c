"""What workers and coordinators have in common as long-lived processes."""
