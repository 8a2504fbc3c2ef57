"""Gives each pytest-xdist worker a Redis database of its own. RQ takes the first empty one, so they would share it."""

import os

import tests
from redis import Redis

if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    tests.find_empty_redis_database = lambda ssl=False: Redis(db=4 + int(worker.removeprefix("gw")))
