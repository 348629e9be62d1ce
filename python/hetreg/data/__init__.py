"""From what users pass to the checked data of a fit."""
