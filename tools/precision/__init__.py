"""Checks the builds from samples on published models."""
