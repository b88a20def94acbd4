"""What the four RMSNorm ops share."""
