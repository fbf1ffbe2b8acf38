"""Feeding run folders to loggers."""
