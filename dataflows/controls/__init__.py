"""What an operator can edit while the flow runs: rules, lists, mutes and rates."""
