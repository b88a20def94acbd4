"""What `verify` does with a traced formula. Importing most of its modules imports PyTorch."""
