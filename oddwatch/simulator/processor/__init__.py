"""The `payments` form: nested charge events, as a payment processor sends them."""
