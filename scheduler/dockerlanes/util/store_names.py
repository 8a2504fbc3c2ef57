"""The names by which a search for files recognises our own results, and skips them."""

DEFAULT_STORE = ".artifacts/docker-tests"
# A folder with this file holds our results.
RESULTS_MARKER = ".dockerlanes-results"
