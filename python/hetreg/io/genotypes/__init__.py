"""Reading genotype files."""
