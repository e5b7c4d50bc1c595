"""A team's own operators, as `[tool.tilewright]` in their pyproject.toml lists them."""
