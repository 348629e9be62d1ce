"""The papers' simulation designs, each with its known truth."""
