"""Runs each clause as a property, and gives it a verdict."""
