"""Figures. Each method's module has `PLOTS`, from a plot's kind to its function, whose docstring is its caption."""
