"""The supervisor's side of the runners. Nothing here touches the database."""
