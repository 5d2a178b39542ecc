"""Inference engines. To add one, subclass `base.Engine` and list it in `registry.ENGINE_PATHS`."""
