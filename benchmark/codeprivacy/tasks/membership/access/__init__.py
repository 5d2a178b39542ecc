"""The interfaces through which an attack uses a model, one for each access level."""
