"""The built-in interventions and curricula."""
