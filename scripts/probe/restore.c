/* Puts a service's saved files in place and then becomes the service, in an image that has no shell or tools.
 *
 *   restore REMOVALS ARCHIVE COMMAND...
 *
 * REMOVALS is a file of paths, each ended by a zero byte. One that ends in a slash is emptied, and any other removed.
 * ARCHIVE is in GNU tar's format, and is unpacked at the root. An error exits 125.
 *
 * It runs as the service's user. If that is not root it cannot set owners, and it leaves alone what it may not
 * change, provided that the service did not change that either.
 */

#include "system.h"

#if defined(__x86_64__)
enum { LSEEK = 8, SENDFILE = 40, EXECVE = 59, GETEUID = 107, GETDENTS = 217, OPENAT = 257, MKDIRAT = 258,
       MKNODAT = 259, FCHOWNAT = 260, UNLINKAT = 263, LINKAT = 265, SYMLINKAT = 266, FCHMODAT = 268, UTIMENSAT = 280,
       STATX = 332, O_DIRECTORY = 0200000, O_NOFOLLOW = 0400000 };
#elif defined(__aarch64__)
enum { LSEEK = 62, SENDFILE = 71, EXECVE = 221, GETEUID = 175, GETDENTS = 61, OPENAT = 56, MKDIRAT = 34,
       MKNODAT = 33, FCHOWNAT = 54, UNLINKAT = 35, LINKAT = 37, SYMLINKAT = 36, FCHMODAT = 53, UTIMENSAT = 88,
       STATX = 291, O_DIRECTORY = 040000, O_NOFOLLOW = 0100000 };
#endif

enum { AT_FDCWD = -100, AT_SYMLINK_NOFOLLOW = 0x100, AT_REMOVEDIR = 0x200, O_WRONLY = 1, O_CREAT = 0100,
       O_TRUNC = 01000, O_CLOEXEC = 02000000, SEEK_CUR = 1, S_IFIFO = 010000, STATX_MTIME = 0x40 };
enum { ENOENT = 2, EIO = 5, EEXIST = 17, EINVAL = 22, ENAMETOOLONG = 36 };
enum { BLOCK = 512, PATH_MAX = 4096 };
enum { REGULAR = '0', HARD_LINK = '1', SYMLINK = '2', FOLDER = '5', FIFO = '6', LONG_LINK = 'K', LONG_NAME = 'L' };

static struct {
    char name[100];
    u8 mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type;
    char link[100], rest[255];
} header;
/* The entry's name with a slash before it, and likewise what it links to. */
static char path[PATH_MAX + 1] = "/", target[PATH_MAX + 1] = "/";
static int is_root;

static long check(long result, const char *subject) {
    if (result >= 0) return result;
    char number[] = {'0' + -result / 100, '0' + -result / 10 % 10, '0' + -result % 10, ')', '\n', 0};
    say(2, "dockerlanes: cannot start from the snapshot: ");
    say(2, subject);
    say(2, " (errno ");
    say(2, number + (-result < 100) + (-result < 10));
    return sys(EXIT, 125, 0, 0, 0, 0);
}

static long open_at(long folder, const char *name, long flags) {
    return sys(OPENAT, folder, (long)name, flags | O_CLOEXEC, 0600, 0);
}

static long remove_tree(long folder, const char *name);

/* Removes all that it may from a folder. */
static void empty(long parent, const char *name) {
    long folder = open_at(parent, name, O_DIRECTORY | O_NOFOLLOW), size, entries[128];
    if (folder < 0) return;
    sys(FCHMODAT, parent, (long)name, 0700, 0, 0);
    while ((size = sys(GETDENTS, folder, (long)entries, sizeof entries, 0, 0)) > 0)
        for (char *entry = (char *)entries; entry < (char *)entries + size; entry += *(unsigned short *)(entry + 16))
            if (!is_same(entry + 19, ".", 2) && !is_same(entry + 19, "..", 3)) remove_tree(folder, entry + 19);
    sys(CLOSE, folder, 0, 0, 0, 0);
}

static long remove_tree(long folder, const char *name) {
    long result = sys(UNLINKAT, folder, (long)name, 0, 0, 0);
    if (!result || result == -ENOENT) return 0;
    empty(folder, name);
    return sys(UNLINKAT, folder, (long)name, AT_REMOVEDIR, 0, 0);
}

static void remove_listed(const char *file) {
    long list = check(open_at(AT_FDCWD, file, 0), file), size = 0;
    while (size < PATH_MAX && sys(READ, list, (long)(path + size), 1, 0, 0) == 1) {
        if (path[size++]) continue;
        if (path[size - 2] == '/') empty(AT_FDCWD, path);
        else check(remove_tree(AT_FDCWD, path), path);
        size = 0;
    }
}

/* Reads a number of the header: octal, or binary if its top bit is set. */
#define NUMBER(field) number(header.field, sizeof header.field)
static long number(const u8 *field, int size) {
    unsigned long value = 0;
    for (int i = 0; i < size; i++)
        if (*field & 0x80) value = i ? value << 8 | field[i] : 0;
        else if (field[i] >= '0') value = value << 3 | (field[i] - '0');
    return value;
}

static void take_name(char *to, const char *field) {
    for (int i = 0; i < 100; i++) to[i] = field[i];
    to[100] = 0;
}

/* Moves to the next block, and reads an entry's header and names from there. Returns 0 at the end. */
static int next_entry(long archive) {
    for (int long_name = 0, long_link = 0;;) {
        sys(LSEEK, archive, -sys(LSEEK, archive, 0, SEEK_CUR, 0, 0) & (BLOCK - 1), SEEK_CUR, 0, 0);
        if (sys(READ, archive, (long)&header, BLOCK, 0, 0) != BLOCK) check(-EIO, "the archive is cut short");
        if (header.type != LONG_NAME && header.type != LONG_LINK) {
            if (!long_name) take_name(path + 1, header.name);
            if (!long_link) take_name(target + 1, header.link);
            /* With the slash that ends a folder's name, a link in its place would be followed. */
            if (path[1] && path[length(path) - 1] == '/') path[length(path) - 1] = 0;
            return header.name[0];
        }
        if (NUMBER(size) > PATH_MAX) check(-ENAMETOOLONG, "a name in the archive");
        *(header.type == LONG_NAME ? &long_name : &long_link) = 1;
        sys(READ, archive, (long)((header.type == LONG_NAME ? path : target) + 1), NUMBER(size), 0, 0);
    }
}

static void set_attributes(void) {
    long times[] = {NUMBER(mtime), 0, NUMBER(mtime), 0};
    long owned = sys(FCHOWNAT, AT_FDCWD, (long)path, NUMBER(uid), NUMBER(gid), AT_SYMLINK_NOFOLLOW);
    long moded = header.type == SYMLINK ? 0 : sys(FCHMODAT, AT_FDCWD, (long)path, NUMBER(mode), 0, 0);
    sys(UTIMENSAT, AT_FDCWD, (long)path, (long)times, AT_SYMLINK_NOFOLLOW, 0);
    if (is_root) check(owned ? owned : moded, path);
}

static long write_file(long archive) {
    long file = open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
    if (file < 0) return sys(LSEEK, archive, NUMBER(size), SEEK_CUR, 0, 0), file;
    for (long left = NUMBER(size), sent; left; left -= check(sent ? sent : -EIO, path))
        sent = sys(SENDFILE, file, archive, 0, left, 0);
    return sys(CLOSE, file, 0, 0, 0, 0);
}

/* Its own mode comes last, since that may forbid writing into it. */
static void make_folder(void) {
    sys(UNLINKAT, AT_FDCWD, (long)path, 0, 0, 0);
    long result = sys(MKDIRAT, AT_FDCWD, (long)path, 0700, 0, 0);
    if (result != -EEXIST) check(result, path);
    sys(FCHMODAT, AT_FDCWD, (long)path, NUMBER(mode) | 0700, 0, 0);
}

static int is_unchanged(void) {
    long found[32];
    return !sys(STATX, AT_FDCWD, (long)path, AT_SYMLINK_NOFOLLOW, STATX_MTIME, (long)found) && found[14] == NUMBER(mtime);
}

static void make_other(long archive) {
    remove_tree(AT_FDCWD, path);
    long result = header.type == REGULAR ? write_file(archive)
        : header.type == HARD_LINK ? sys(LINKAT, AT_FDCWD, (long)target, AT_FDCWD, (long)path, 0)
        : header.type == SYMLINK ? sys(SYMLINKAT, (long)(target + 1), AT_FDCWD, (long)path, 0, 0)
        : header.type == FIFO ? sys(MKNODAT, AT_FDCWD, (long)path, S_IFIFO, 0, 0)
        : -EINVAL;
    if (result < 0 && (is_root || !is_unchanged())) check(result, path);
    set_attributes();
}

static void unpack(const char *file) {
    long archive = check(open_at(AT_FDCWD, file, 0), file);
    while (next_entry(archive))
        if (header.type == FOLDER) make_folder();
        else make_other(archive);
    sys(LSEEK, archive, 0, 0, 0, 0);
    while (next_entry(archive))
        if (header.type == FOLDER) set_attributes();
        else sys(LSEEK, archive, NUMBER(size), SEEK_CUR, 0, 0);
}

static void execute(const char **command, const char **environment) {
    const char *folders = "", *name = command[0];
    for (const char **each = environment; *each; each++)
        if (is_same(*each, "PATH=", 5)) folders = *each + 5;
    for (const char *each = name; *each; each++)
        if (*each == '/') check(sys(EXECVE, (long)name, (long)command, (long)environment, 0, 0), name);
    while (*folders) {
        long size = 0;
        while (*folders && *folders != ':' && size < PATH_MAX / 2) path[size++] = *folders++;
        folders += *folders == ':';
        if (size) path[size++] = '/';
        for (const char *each = name; *each && size < PATH_MAX;) path[size++] = *each++;
        path[size] = 0;
        sys(EXECVE, (long)path, (long)command, (long)environment, 0, 0);
    }
    check(-ENOENT, name);
}

__attribute__((used)) static void start(long *stack) {
    const char **arguments = (const char **)(stack + 1);
    if (stack[0] < 4) check(-EINVAL, "usage: restore REMOVALS ARCHIVE COMMAND...");
    is_root = !sys(GETEUID, 0, 0, 0, 0, 0);
    remove_listed(arguments[1]);
    unpack(arguments[2]);
    execute(arguments + 3, arguments + stack[0] + 1);
}
