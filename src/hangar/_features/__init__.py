"""One package for each feature, with its resource, plan, controller and command."""
