/* A QEMU plugin that logs what a program runs. log.rs reads what it writes, and has the same numbers.
 *
 * All threads and processes append to the same two files, each time with one write, so the files show
 * what came before what. No file stays open: the program may close any descriptor.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/* Distributions do not install QEMU's header. */
typedef uint64_t u64;
void qemu_plugin_register_vcpu_tb_trans_cb(u64, void (*)(u64, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_syscall_cb(
    u64, void (*)(u64, unsigned, int64_t, u64, u64, u64, u64, u64, u64, u64, u64));
void qemu_plugin_register_vcpu_syscall_ret_cb(u64, void (*)(u64, unsigned, int64_t, int64_t));
size_t qemu_plugin_tb_n_insns(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
const void *qemu_plugin_insn_data(const void *);
size_t qemu_plugin_insn_size(const void *);
u64 qemu_plugin_insn_vaddr(const void *);
void *qemu_plugin_insn_haddr(const void *);
u64 qemu_plugin_start_code(void);
int qemu_plugin_version = 1;

#ifdef AARCH64
enum { MACHINE = EM_AARCH64, MMAP = 222, MPROTECT = 226, CLONE = 220, FORK = -1, VFORK = -2,
       EXECVE = 221, SIGACTION = 134, SIGRETURN = 139 };
#else
enum { MACHINE = EM_X86_64, MMAP = 9, MPROTECT = 10, CLONE = 56, FORK = 57, VFORK = 58,
       EXECVE = 59, SIGACTION = 13, SIGRETURN = 15 };
#endif

enum kind { RAN, SYSTEM_CALL, PROGRAM, MAPPING, NEW_THREAD, NEW_PROCESS, HANDLER, SIGNAL_RETURN };

static const char *folder;
/* QEMU's command line, up to `-0 NAME PROGRAM`. */
static char **qemu;
static int qemu_words;
/* What to add to an address of the program to get one of ours. */
static uintptr_t base;

static __thread uint32_t path[1 << 13], path_length;
static __thread u64 arguments[3];
/* A fork copies this, so the child knows its parent. */
static __thread uint32_t caller;

__attribute__((constructor)) static void keep_command_line(int count, char **words)
{
    for (qemu = words; qemu_words < count && strcmp(words[qemu_words], "-0");)
        qemu_words++;
}

/* Returns the offset after what it wrote. */
static off_t append(const char *name, const struct iovec *parts, int count)
{
    char file_name[PATH_MAX];
    snprintf(file_name, sizeof file_name, "%s/%s", folder, name);
    ssize_t size = 0;
    for (int index = 0; index < count; index++)
        size += parts[index].iov_len;
    int file = open(file_name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || writev(file, parts, count) != size) {
        perror(file_name);
        _exit(125);
    }
    off_t end = lseek(file, 0, SEEK_CUR);
    close(file);
    return end;
}

/* Logs the blocks that this thread has run, and then an event. */
static void note(enum kind kind, u64 first, u64 second, u64 third, const char *text)
{
    u64 head[] = { kind, getpid(), gettid(), caller, first, second, third, strlen(text), path_length };
    struct iovec parts[] = { { head, sizeof head }, { (char *)text, strlen(text) }, { path, 4 * path_length } };
    append("events", parts, 3);
    path_length = 0;
}

/* A size of 0 stands for the ELF segment that holds the address. */
static void note_mapping(u64 address, u64 size)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[PATH_MAX + 128];
    while (maps && fgets(line, sizeof line, maps)) {
        unsigned long start, end, offset;
        int name = 0;
        line[strcspn(line, "\n")] = 0;
        sscanf(line, "%lx-%lx %*s %lx %*s %*s %n", &start, &end, &offset, &name);
        if (name && start <= address + base && address + base < end) {
            note(MAPPING, address, size, offset + (address + base - start), line + name);
            break;
        }
    }
    if (maps)
        fclose(maps);
}

static void block_runs(unsigned cpu, void *index)
{
    if (path_length == sizeof path / sizeof *path)
        note(RAN, 0, 0, 0, "");
    path[path_length++] = (uintptr_t)index;
}

static void block_is_translated(u64 plugin, void *block)
{
    static int has_started;
    size_t count = qemu_plugin_tb_n_insns(block);
    const void *first = qemu_plugin_tb_get_insn(block, 0), *last = qemu_plugin_tb_get_insn(block, count - 1);
    if (!has_started) {
        has_started = 1;
        base = (uintptr_t)qemu_plugin_insn_haddr(first) - qemu_plugin_insn_vaddr(first);
        note(PROGRAM, 0, 0, 0, qemu[qemu_words + 2]);
        /* The program, and its interpreter if it has one. */
        note_mapping(qemu_plugin_start_code(), 0);
        note_mapping(qemu_plugin_insn_vaddr(first), 0);
    }
    size_t size = qemu_plugin_insn_size(last);
    u64 entry[6] = { qemu_plugin_insn_vaddr(first), count, qemu_plugin_insn_vaddr(last), size < 16 ? size : 16 };
    memcpy(&entry[4], qemu_plugin_insn_data(last), entry[3]);
    uintptr_t index = append("blocks", &(struct iovec){ entry, sizeof entry }, 1) / sizeof entry - 1;
    qemu_plugin_register_vcpu_tb_exec_cb(block, block_runs, 0, (void *)index);
}

/* Returns a null-terminated list of the program's strings, with room for others before them. */
static char **strings(u64 list, int room)
{
    const u64 *addresses = (const u64 *)(list + base);
    int count = 0;
    while (list && addresses[count])
        count++;
    char **all = calloc(room + count + 2, sizeof *all);
    for (int index = 0; index < count; index++)
        all[room + index] = (char *)(addresses[index] + base);
    return all;
}

/* QEMU would hand the new program to the host, where nothing is logged. So it gets a QEMU of its own. */
static void execute(char *program, u64 words, u64 environment)
{
    Elf64_Ehdr head = { 0 };
    int file = access(program, X_OK) ? -1 : open(program, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    int is_ours = read(file, &head, sizeof head) > 0 && !memcmp(&head, ELFMAG, SELFMAG) && head.e_machine == MACHINE;
    close(file);
    if (!is_ours)
        return;
    char **line = strings(words, qemu_words + 2);
    memcpy(line, qemu, (qemu_words + 1) * sizeof *line);
    line[qemu_words + 1] = line[qemu_words + 2] ? line[qemu_words + 2] : program;
    line[qemu_words + 2] = program;
    execve("/proc/self/exe", line, strings(environment, 0));
}

static void call_starts(u64 plugin, unsigned cpu, int64_t number, u64 first, u64 second, u64 third, u64 fourth,
                        u64 fifth, u64 sixth, u64 seventh, u64 eighth)
{
    caller = gettid();
    arguments[0] = first, arguments[1] = second, arguments[2] = third;
    note(number == SIGRETURN ? SIGNAL_RETURN : SYSTEM_CALL, 0, 0, 0, "");
    if (number == EXECVE)
        execute((char *)(first + base), second, third);
}

static void call_returns(u64 plugin, unsigned cpu, int64_t number, int64_t result)
{
    if ((number == MMAP || number == MPROTECT) && result >= 0 && arguments[1] && arguments[2] & PROT_EXEC)
        note_mapping(number == MMAP ? (u64)result : arguments[0], arguments[1]);
    else if ((number == CLONE || number == FORK || number == VFORK) && result > 0)
        note(number == CLONE && arguments[0] & CLONE_THREAD ? NEW_THREAD : NEW_PROCESS, result, 0, 0, "");
    else if (number == SIGACTION && result == 0 && arguments[1])
        note(HANDLER, *(u64 *)(arguments[1] + base), 0, 0, "");
    else
        note(SYSTEM_CALL, 0, 0, 0, "");
}

/* Its one argument is `log=FOLDER`. */
int qemu_plugin_install(u64 plugin, const void *information, int count, char **words)
{
    folder = strdup(words[0] + strlen("log="));
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, block_is_translated);
    qemu_plugin_register_vcpu_syscall_cb(plugin, call_starts);
    qemu_plugin_register_vcpu_syscall_ret_cb(plugin, call_returns);
    return 0;
}
