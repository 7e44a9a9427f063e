"""The classes that `hangar` exports."""
