"""Starts a lane's services in order, waits until they are ready, and notices crashes."""
