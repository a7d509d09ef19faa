"""The stateful steps of the flow."""
