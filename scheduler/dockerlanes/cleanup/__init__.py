"""Removes what runs leave: recovery, the watchdog and `clean`."""
