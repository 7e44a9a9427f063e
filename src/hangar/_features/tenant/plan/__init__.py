"""Pure planning: a spec goes in, and a Workload and Kubernetes objects come out."""
