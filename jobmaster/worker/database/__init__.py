"""The supervisor's side of the store. Statements run on threads of their own, so that none can hold it up."""
