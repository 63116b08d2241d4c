"""All that runs on the device."""
