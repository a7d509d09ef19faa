"""What an alert says, how severe it is, and when it is folded into an earlier one."""
