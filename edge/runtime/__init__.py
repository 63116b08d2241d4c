"""The service on the logger, and the tools that listen to it."""
