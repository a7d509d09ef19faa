"""Fitted models as JSON, which holds no event, no entity and nothing that could run."""
