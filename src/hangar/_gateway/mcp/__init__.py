"""Each tenant's MCP endpoint."""
