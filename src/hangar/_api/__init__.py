"""The resources that Hangar serves. The CRDs are generated from these models."""
