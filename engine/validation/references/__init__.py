"""What a model's outputs should be, and how far that can be trusted."""
