"""The coordinator: small duties, and the loop that runs them. Any number of coordinators may run, and none leads."""
