"""Making a model's inputs: unaided, by recipe, or from a test folder."""
