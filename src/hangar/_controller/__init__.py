"""The framework that every controller is built on. docs/ has a guide to it."""
