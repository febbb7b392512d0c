"""The promises, tested while things break. docs/guarantees.md describes the method."""
