/* A readiness probe for containers that have no shell, tools or libc.
 *
 *   probe IPV4 PORT [PATH]
 *
 * Tries until the port accepts a connection and, with PATH, until a GET answers 2xx or 3xx; then
 * exits 0. Prints one line whenever a try ends differently from the one before. Bad usage exits 2.
 */

#include "system.h"

#if defined(__x86_64__)
enum { SOCKET = 41, CONNECT = 42, SENDTO = 44, GETSOCKNAME = 51, SETSOCKOPT = 54, GETSOCKOPT = 55, PPOLL = 271 };
#elif defined(__aarch64__)
enum { SOCKET = 198, CONNECT = 203, SENDTO = 206, GETSOCKNAME = 204, SETSOCKOPT = 208, GETSOCKOPT = 209, PPOLL = 73 };
#endif

enum { AF_INET = 2, AF_INET6 = 10, SOCK_STREAM = 1, SOCK_NONBLOCK = 04000, SOL_SOCKET = 1, SO_ERROR = 4,
       SO_LINGER = 13, MSG_NOSIGNAL = 0x4000, POLLIN = 1, POLLOUT = 4 };
enum { EPIPE = 32, ENETUNREACH = 101, ECONNRESET = 104, ETIMEDOUT = 110, ECONNREFUSED = 111,
       EHOSTUNREACH = 113, EINPROGRESS = 115 };

/* A try ends as one of these, as an HTTP status, or as a negative errno. */
enum { CONNECTED, CLOSED, NOT_HTTP };

struct timespec { long seconds, nanoseconds; };
struct address { unsigned short family; u8 port[2], ipv4[4], ipv6[16], scope[4]; }; /* Either sockaddr. */

static char request[8192];
static long request_size;
/* What a try may take. It doubles after a server has taken a request and not answered, since it may be slow. */
static long allowed_seconds = 2;

static void usage(void) {
    say(2, "usage: probe IPV4 PORT [PATH]\n");
    sys(EXIT, 2, 0, 0, 0, 0);
}

static int is_digit(char c) { return c >= '0' && c <= '9'; }

/* Reads a number up to `limit` that ends at `end`, and moves past both. */
static int parse(const char **text, char end, int limit) {
    int value = 0;
    if (!is_digit(**text)) usage();
    while (is_digit(**text) && value <= limit) value = value * 10 + *(*text)++ - '0';
    if (value > limit || *(*text)++ != end) usage();
    return value;
}

static void append(char c) {
    if (request_size == sizeof request) usage();
    request[request_size++] = c;
}

static void append_text(const char *text) {
    while (*text) append(*text++);
}

static void build_request(const char *path, const char *port) {
    append_text(*path == '/' ? "GET " : "GET /");
    for (const u8 *c = (const u8 *)path; *c; c++) {
        if (*c > ' ' && *c < 127) {
            append(*c);
        } else {
            append('%');
            append("0123456789ABCDEF"[*c >> 4]);
            append("0123456789ABCDEF"[*c & 15]);
        }
    }
    append_text(" HTTP/1.1\r\nHost: localhost:");
    append_text(port);
    append_text("\r\nAccept: */*\r\nConnection: close\r\n\r\n");
}

/* The kernel takes the time waited off `left`, so one allowance covers a whole try. */
static int wait_for(int fd, short events, struct timespec *left) {
    struct { int fd; short events, seen; } poll = {fd, events, 0};
    return sys(PPOLL, (long)&poll, 1, (long)left, 0, 0) > 0;
}

static int http_status(int fd, struct timespec *left) {
    for (long sent = 0, count; sent < request_size; sent += count) {
        if (!wait_for(fd, POLLOUT, left)) return -ETIMEDOUT;
        count = sys(SENDTO, fd, (long)request + sent, request_size - sent, MSG_NOSIGNAL, 0);
        if (count < 0) return count;
    }
    static const char shape[] = "HTTP/#.# ###";
    int digits = 0;
    for (const char *expected = shape; *expected; expected++) {
        char c = 0;
        if (!wait_for(fd, POLLIN, left)) return -ETIMEDOUT;
        long count = sys(READ, fd, (long)&c, 1, 0, 0);
        if (count <= 0) return count ? count : CLOSED;
        if (*expected == '#' ? !is_digit(c) : c != *expected) return NOT_HTTP;
        if (*expected == '#') digits = digits * 10 + c - '0';
    }
    /* Closing with the answer unread resets the connection, and servers log that as an error. */
    char rest[4096];
    struct timespec patience = {0, 20000000};
    for (int reads = 0; reads < 256 && wait_for(fd, POLLIN, &patience); reads++)
        if (sys(READ, fd, (long)rest, sizeof rest, 0, 0) <= 0) break;
    return digits % 1000 < 100 ? NOT_HTTP : digits % 1000;
}

static int converse(int fd, const struct address *address) {
    struct timespec left = {allowed_seconds, 0};
    long started = sys(CONNECT, fd, (long)address, sizeof *address, 0, 0);
    if (started < 0 && started != -EINPROGRESS) return started;
    if (!wait_for(fd, POLLOUT, &left)) return -ETIMEDOUT;
    int error = 0, size = sizeof error;
    sys(GETSOCKOPT, fd, SOL_SOCKET, SO_ERROR, (long)&error, (long)&size);
    if (error) return -error;

    /* With no listener, the kernel may pick the target as our own end, and connect us to ourselves. */
    struct address own;
    size = sizeof own;
    sys(GETSOCKNAME, fd, (long)&own, (long)&size, 0, 0);
    if (is_same(&own, address, size)) {
        static const struct { int on, seconds; } no_time_wait = {1, 0};
        sys(SETSOCKOPT, fd, SOL_SOCKET, SO_LINGER, (long)&no_time_wait, sizeof no_time_wait);
        return -ECONNREFUSED;
    }
    int result = request_size ? http_status(fd, &left) : CONNECTED;
    if (result == -ETIMEDOUT) allowed_seconds *= 2;
    return result;
}

static int try_once(const struct address *address) {
    int fd = sys(SOCKET, address->family, SOCK_STREAM | SOCK_NONBLOCK, 0, 0, 0);
    if (fd < 0) return fd;
    int result = converse(fd, address);
    sys(CLOSE, fd, 0, 0, 0, 0);
    return result;
}

static int is_ready(int result) { return result == CONNECTED || (result >= 200 && result < 400); }

static void report_number(char *line, int number) {
    char *digit = line + length(line) - 1;
    for (int places = 0; places < 3; places++, number /= 10) *--digit = '0' + number % 10;
    say(1, line);
}

static void report(int result) {
    static char status[] = "HTTP 000\n", error[] = "cannot connect: errno 000\n";
    if (result == -ECONNREFUSED) say(1, "connection refused\n");
    else if (result == -ETIMEDOUT) say(1, "no answer\n");
    else if (result == -EHOSTUNREACH || result == -ENETUNREACH) say(1, "address unreachable\n");
    else if (result == CLOSED || result == -ECONNRESET || result == -EPIPE) say(1, "connection closed\n");
    else if (result == NOT_HTTP) say(1, "answer is not HTTP\n");
    else if (result < 0) report_number(error, -result);
    else report_number(status, result);
}

__attribute__((used)) static void start(long *stack) {
    long count = stack[0];
    const char **arguments = (const char **)(stack + 1);
    if (count != 3 && count != 4) usage();
    if (count == 4) build_request(arguments[3], arguments[2]);

    static struct address ipv4 = {.family = AF_INET}, ipv6 = {.family = AF_INET6, .ipv6[15] = 1};
    static const u8 loopback[] = {127, 0, 0, 1};
    for (int i = 0; i < 4; i++) ipv4.ipv4[i] = parse(&arguments[1], i < 3 ? '.' : 0, 255);
    int port = parse(&arguments[2], 0, 65535);
    if (!port) usage();
    ipv4.port[0] = ipv6.port[0] = port >> 8;
    ipv4.port[1] = ipv6.port[1] = port;

    for (int previous = CONNECTED;;) {
        int result = try_once(&ipv4);
        if (!is_ready(result) && is_same(ipv4.ipv4, loopback, sizeof loopback)) {
            /* IPv6 is often absent, so its result counts only when a server was there. */
            int other = try_once(&ipv6);
            if (is_ready(other) || (result == -ECONNREFUSED && (other > 0 || other == -ETIMEDOUT))) result = other;
        }
        if (is_ready(result)) sys(EXIT, 0, 0, 0, 0, 0);
        if (result != previous) report(result);
        previous = result;
        struct timespec pause = {0, 20000000};
        sys(PPOLL, 0, 0, (long)&pause, 0, 0);
    }
}
