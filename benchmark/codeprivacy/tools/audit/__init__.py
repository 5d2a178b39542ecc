"""`bench audit`: tests whether a model trained on a user's code."""
