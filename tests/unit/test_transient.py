import pytest

from dockerlanes.execution.transient_errors import find_transient_error

FAULTS = {
    "rate-limit": [
        "openai.RateLimitError: Error code: 429 - {'error': {'message': 'Rate limit reached for gpt-4o'}}",
        '{"type":"error","error":{"type":"rate_limit_error"}}',
        "curl: (22) The requested URL returned error: 429",
        "urllib.error.HTTPError: HTTP Error 429: Too Many Requests",
        "AxiosError: Request failed with status code 429\n    at settle (axios.cjs:19:12)",
        "< HTTP/2 429",
        "HTTP 429",
        "provider said 429 (rate limit)",
        '{"status": 429}',
        "\x1b[31mError:\x1b[0m rate limited\r\n",
        "error: rate limit",
        "API rate limit exceeded for user ID 1.",
        "rpc error: code = ResourceExhausted desc = quota",
        "An error occurred (ThrottlingException) when calling the InvokeModel operation",
        "E   assert 429 == 200\nE    +  where 429 = <Response [429]>.status_code\nt.py:3: AssertionError",
        "AssertionError: 429 Too Many Requests",
        "not ok 1 - chat\n  error: 'HTTP 429'\n  code: 'ERR_ASSERTION'\n  name: 'AssertionError'",
    ],
    "overload": [
        "anthropic.InternalServerError: Error code: 529 - {'type': 'overloaded_error'}",
        "The model is overloaded. Please try again later.",
        "Error: Overloaded",
        "529 Overloaded",
        "503 Server Error: Service Unavailable for url: https://api.example.com",
        "<title>502 Bad Gateway</title>",
        "unexpected status code: 504",
    ],
    "connection": [
        "curl: (7) Failed to connect to api.example.com port 443 after 2 ms",
        "curl: (56) Recv failure: Connection reset by peer",
        "Error: read ECONNRESET",
        "TypeError: fetch failed",
        "Error: socket hang up",
        "openai.APIConnectionError: Connection error.",
        "httpx.ConnectError: [Errno -3] Temporary failure in name resolution",
        'Post "https://api.example.com": dial tcp 192.0.2.1:443: i/o timeout',
        "net/http: TLS handshake timeout",
        "E   ConnectionResetError: [Errno 104]\n\nt.py:4: ConnectionResetError\n1 failed in 0.1s",
    ],
    None: [
        "",
        'File "app.py", line 429, in main\nKeyError: 1',
        "Error: boom\n    at run (/app/error.js:429:13)",
        "src/status:429:1: syntax error",
        "listening on http://localhost:429",
        "response 429 ms",
        "response: 429.5",
        "429 passed, 1 failed in 503s",
        "status 4290",
        "tests/test_api.py::test_rate_limit PASSED [ 50%]\n1 failed",
        "FAILED tests/test_api.py::test_rate_limit_exceeded - KeyError",
        "✔ retries on 429 Too Many Requests (3ms)\nok 2 - handles ECONNRESET",
        "x-ratelimit-remaining: 4999",
        "error: call of overloaded 'f(int)' is ambiguous",
        "assert 429 == 200",
        "Test timed out in 5000ms",
        "TimeoutError",
        "HTTP 401 Unauthorized",
        "RateLimitError: Error code: 429 - {'code': 'insufficient_quota'}",
        "HTTP 429, retrying\nAssertionError: expected 2, got 3",
        "HTTP 429, retrying\n" + "working\n" * 200 + "exit 1",
        "E   assert 1 == 2\n--- Captured log call ---\nHTTP 429, retrying\n1 failed",
        "# HTTP 429, retrying\nnot ok 1 - chat\n  error: |-\n    1 !== 2\n  code: 'ERR_ASSERTION'",
    ],
}


@pytest.mark.parametrize(("fault", "tail"), [(f, tail) for f, tails in FAULTS.items() for tail in tails])
def test_the_last_output_decides(fault, tail):
    assert find_transient_error(tail) == fault


@pytest.mark.parametrize(
    "unit", [" ", "a", "hit ", "dial tcp ", "error: ", "\x1b[", "\x1b]", "passed ", "e ", "\n", ": "]
)
def test_one_long_repetitive_line_is_no_fault(unit):
    assert find_transient_error(unit * (65536 // len(unit))) is None
