"""Pure planning: a spec goes in; credentials, flags, Workloads and status come out."""
