/* What a static Linux program needs in place of a C library. It begins at start(), which gets the first stack. */

typedef unsigned char u8;

#if defined(__x86_64__)
enum { READ = 0, WRITE = 1, CLOSE = 3, EXIT = 231 };

__asm__(".globl _start\n_start: mov %rsp, %rdi\n call start");

static long sys(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#elif defined(__aarch64__)
enum { READ = 63, WRITE = 64, CLOSE = 57, EXIT = 94 };

__asm__(".globl _start\n_start: mov x0, sp\n bl start");

static long sys(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
        x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
#endif

static long length(const char *text) {
    long size = 0;
    while (text[size]) size++;
    return size;
}

static int is_same(const void *one, const void *other, int size) {
    while (size--)
        if (((const u8 *)one)[size] != ((const u8 *)other)[size]) return 0;
    return 1;
}

static void say(int fd, const char *text) { sys(WRITE, fd, (long)text, length(text), 0, 0); }
