"""Other tools. They run in an environment of their own, as their versions clash with ours."""
