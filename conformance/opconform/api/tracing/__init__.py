"""Turns one run of a PyTorch function into a formula. Importing its modules imports PyTorch."""
