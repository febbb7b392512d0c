"""What a project imports. It loads before the app registry is ready, and so imports the store late."""
