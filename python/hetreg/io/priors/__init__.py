"""Reading prior knowledge."""
