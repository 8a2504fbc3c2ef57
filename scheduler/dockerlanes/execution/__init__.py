"""The run loop and the lifecycle of builds and attempts."""
