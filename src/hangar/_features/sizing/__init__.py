"""Resource requests for control planes on a cluster, from what they have been seen to use."""
