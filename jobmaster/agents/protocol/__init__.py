"""What passes between an agent and its hub, checked alike on both sides."""
