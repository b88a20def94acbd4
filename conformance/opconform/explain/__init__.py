"""Turns a failing call into an account that a porter can act on."""
