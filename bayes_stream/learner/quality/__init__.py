"""How well a model does, and whether its stream has changed."""
