"""Pure values and their checks. Nothing here touches a database."""
