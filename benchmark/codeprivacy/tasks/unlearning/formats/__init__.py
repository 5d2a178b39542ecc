"""What an attacker knows about a secret without the model: its public parts, alphabet and length."""
