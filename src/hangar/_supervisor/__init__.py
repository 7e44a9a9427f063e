"""The daemon that keeps a home's Workloads running as plain processes."""
