"""The `hangar` command. It starts often, so slow imports happen inside the commands."""
