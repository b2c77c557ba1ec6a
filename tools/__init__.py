"""Checks of the repository and of the product, which ./dev runs."""
