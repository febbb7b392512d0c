"""What is going on, as plain JSON-able data that the admin, the command and the URLs share. Nothing here writes."""
