"""`bench unlearn`: removes a user's secrets from their own model."""
