"""The records of a hub and of its agents. A request is carried out at most once, and never after its deadline."""
