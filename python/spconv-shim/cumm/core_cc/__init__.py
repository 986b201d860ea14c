"""The names by which pickles refer to cumm's compiled types."""
