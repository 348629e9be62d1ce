"""All that a saved model needs to score rows. Importing it needs NumPy alone."""
