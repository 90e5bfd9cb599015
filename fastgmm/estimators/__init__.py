"""The public classes: parameters, their validation, and fitted attributes."""
