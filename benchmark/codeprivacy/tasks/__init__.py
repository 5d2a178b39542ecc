"""The task types, and what they share: the Task interface, methods, settings and prepared targets."""
