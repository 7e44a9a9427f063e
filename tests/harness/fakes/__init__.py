"""All that is around the manager, in memory, so that reconcilers are tested without a process."""
