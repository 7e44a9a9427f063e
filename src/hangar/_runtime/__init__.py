"""Runtimes run Workloads and report on their replicas."""
