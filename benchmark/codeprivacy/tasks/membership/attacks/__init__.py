"""The built-in attacks. Every `@attack` in this package is discovered by name."""
