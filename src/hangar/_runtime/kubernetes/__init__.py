"""Runs Workloads as Deployments."""
