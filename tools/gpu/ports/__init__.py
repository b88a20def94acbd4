"""Ports that only `make gpu` judges."""
