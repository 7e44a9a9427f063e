"""Pure: the audit policy, and the reports on a list of requests."""
