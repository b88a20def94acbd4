"""What several of the transformer ops share."""
