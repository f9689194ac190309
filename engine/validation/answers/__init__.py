"""Whether two builds give the same answers, and which gives the better ones."""
