/* A QEMU plugin that logs what a program runs. log.rs reads what it writes, and has the same numbers.
 *
 * All threads and processes append to the same two files, each time with one write, so the files show
 * what came before what. No file stays open: the program may close any descriptor. What a thread has run
 * since then is in a mapped file of its own, as QEMU tells a plugin nothing when it is killed.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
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
#define READ_REGISTER aarch64_cpu_gdb_read_register
enum { MACHINE = EM_AARCH64, PC = 32, MMAP = 222, MPROTECT = 226, CLONE = 220, FORK = -1, VFORK = -2,
       EXECVE = 221, EXIT = 93, SIGACTION = 134, SIGRETURN = 139 };
#else
#define READ_REGISTER x86_cpu_gdb_read_register
enum { MACHINE = EM_X86_64, PC = 16, MMAP = 9, MPROTECT = 10, CLONE = 56, FORK = 57, VFORK = 58,
       EXECVE = 59, EXIT = 60, SIGACTION = 13, SIGRETURN = 15 };
#endif

enum kind { RAN, SYSTEM_CALL, PROGRAM, MAPPING, NEW_THREAD, NEW_PROCESS, HANDLER, SIGNAL_RETURN };

#ifdef REGISTERS
struct step { u64 block, sp, link, goroutine; };
#define OPTIONAL
#else
struct step { uint32_t block; };
#define OPTIONAL __attribute__((weak))
#endif

/* The addresses are those of its instructions. */
struct block { u64 index, count, addresses[]; };

struct tail {
    /* The steps that are in the events, and the bytes of those that are here. */
    u64 logged, size;
    struct step path[1 << 13];
};

static const char *folder;
/* QEMU's command line, up to `-0 NAME PROGRAM`. */
static char **qemu;
static int qemu_words;
/* What to add to an address of the program to get one of ours. */
static uintptr_t base;

static __thread struct tail *tail;
static __thread const struct block *last_block;
static __thread u64 arguments[3];
/* A fork copies this, so the child knows its parent. */
static __thread uint32_t caller;

__attribute__((constructor)) static void keep_command_line(int count, char **words)
{
    for (qemu = words; qemu_words < count && strcmp(words[qemu_words], "-0");)
        qemu_words++;
}

static int open_log(const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, flags | O_CREAT | O_CLOEXEC, 0600);
}

/* The exit status cannot tell of this, as the program may choose any. */
static void fail(void)
{
    perror(folder);
    open_log("failed", O_WRONLY);
    _exit(125);
}

/* A thread keeps its file across an exec. */
static struct tail *own_tail(void)
{
    if (!tail) {
        char name[32];
        snprintf(name, sizeof name, "tail-%d", gettid());
        int file = open_log(name, O_RDWR);
        if (file < 0 || (errno = posix_fallocate(file, 0, sizeof *tail)) ||
            (tail = mmap(0, sizeof *tail, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED)
            fail();
        close(file);
    }
    return tail;
}

/* For a thread that ends, and for the child of a fork. */
static void forget_tail(void)
{
    if (tail)
        munmap(tail, sizeof *tail);
    tail = 0;
}

/* Returns the offset after what it wrote. */
static off_t append(const char *name, const struct iovec *parts, int count)
{
    ssize_t size = 0;
    for (int index = 0; index < count; index++)
        size += parts[index].iov_len;
    int file = open_log(name, O_WRONLY | O_APPEND);
    if (file < 0 || writev(file, parts, count) != size)
        fail();
    off_t end = lseek(file, 0, SEEK_CUR);
    close(file);
    return end;
}

/* Logs the blocks that this thread has run, and then an event. */
static void note(enum kind kind, u64 first, u64 second, u64 third, const char *text)
{
    u64 head[] = { kind, getpid(), gettid(), caller, first, second, third, strlen(text), own_tail()->size };
    struct iovec parts[] = { { head, sizeof head }, { (char *)text, strlen(text) }, { tail->path, tail->size } };
    append("events", parts, 3);
    u64 steps = tail->size / sizeof *tail->path;
    tail->size = 0;
    tail->logged += steps;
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

/* Before QEMU 9, plugins have no call to read a register. These serve its debugger stub, and go by GDB's numbers. */
struct bytes { u64 *data; unsigned length; };
OPTIONAL struct bytes *g_byte_array_new(void);
OPTIONAL extern __thread void *thread_cpu;
OPTIONAL int READ_REGISTER(void *, struct bytes *, int);

static u64 read_register(int number)
{
    static __thread struct bytes *value;
    if (!value)
        value = g_byte_array_new();
    value->length = 0;
    READ_REGISTER(thread_cpu, value, number);
    return *value->data;
}

#ifdef REGISTERS
static void read_registers(struct step *step)
{
#ifdef AARCH64
    step->sp = read_register(31), step->link = read_register(30), step->goroutine = read_register(28);
#else
    static __thread u64 earlier_sp;
    step->sp = read_register(7), step->goroutine = read_register(14);
    /* Memory that lies far from the stack pointer may be gone. */
    step->link = earlier_sp - step->sp + (1 << 20) < 2 << 20 ? *(u64 *)(earlier_sp + base) : 0;
    earlier_sp = step->sp;
#endif
}
#endif

static void add_step(u64 index)
{
    if (own_tail()->size == sizeof tail->path)
        note(RAN, 0, 0, 0, "");
    struct step *step = &tail->path[tail->size / sizeof *step];
    step->block = index;
#ifdef REGISTERS
    read_registers(step);
#endif
    tail->size += sizeof *step;
}

static void block_runs(unsigned cpu, void *block)
{
    last_block = block;
    add_step(last_block->index);
}

/* Returns its index. `code` is that of its last instruction. */
static u64 add_block(u64 start, u64 count, u64 last, int loads_sp, const void *code, size_t size)
{
    u64 entry[7] = { start, count, last, loads_sp, size < 16 ? size : 16 };
    memcpy(&entry[5], code, entry[4]);
    return append("blocks", &(struct iovec){ entry, sizeof entry }, 1) / sizeof entry - 1;
}

/* Cuts the last block short before the instruction that has faulted, and adds an empty one at that instruction. */
static void note_crash(u64 pc)
{
    u64 steps = tail->size / sizeof *tail->path, ran = 0;
    const u64 *at = last_block->addresses;
    while (ran < last_block->count && at[ran] != pc)
        ran++;
    if (steps && !ran)
        tail->size -= sizeof *tail->path;
    else if (steps && ran < last_block->count)
        tail->path[steps - 1].block = add_block(at[0], ran, at[ran - 1], 0, (void *)(at[ran - 1] + base), pc - at[ran - 1]);
    add_step(add_block(pc, 0, pc, 0, "", 0));
}

/* QEMU's only word of a crash is this message. The thread that has crashed prints it, and still has its registers. */
static ssize_t print_error(void *cookie, const char *text, size_t size)
{
    static const char crash[] = "qemu: uncaught target signal";
    if (&READ_REGISTER && tail && last_block && memmem(text, size, crash, strlen(crash)))
        note_crash(read_register(PC));
    return write(STDERR_FILENO, text, size);
}

/* Whether an instruction sets the stack pointer from another register or from memory. */
static int loads_sp(const uint8_t *code, size_t size)
{
#ifdef AARCH64
    /* ADD or SUB with an immediate, which MOV stands for. */
    uint32_t word = *(const uint32_t *)code;
    return (word & 0xbf80001f) == 0x9100001f && (word >> 5 & 31) != 31;
#else
    if (size < 3 || (code[0] & 0xf8) != 0x48)
        return 0;
    /* MOV and XCHG, with RSP in either field of the ModRM byte. */
    int is_reg = !(code[0] & 4) && (code[2] & 0x38) == 0x20, is_rm = !(code[0] & 1) && (code[2] & 0xc7) == 0xc4;
    return (code[1] == 0x8b && is_reg) || (code[1] == 0x89 && is_rm) || (code[1] == 0x87 && (is_reg || is_rm));
#endif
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
    struct block *own = malloc(sizeof *own + count * sizeof *own->addresses);
    int switches = 0;
    for (size_t index = 0; index < count; index++) {
        const void *instruction = qemu_plugin_tb_get_insn(block, index);
        own->addresses[index] = qemu_plugin_insn_vaddr(instruction);
        switches |= loads_sp(qemu_plugin_insn_data(instruction), qemu_plugin_insn_size(instruction));
    }
    own->count = count;
    own->index = add_block(own->addresses[0], count, own->addresses[count - 1], switches, qemu_plugin_insn_data(last),
                           qemu_plugin_insn_size(last));
    qemu_plugin_register_vcpu_tb_exec_cb(block, block_runs, 0, own);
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
    if (number == EXIT)
        forget_tail();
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
    pthread_atfork(0, 0, forget_tail);
    stderr = fopencookie(0, "w", (cookie_io_functions_t){ .write = print_error });
    setvbuf(stderr, 0, _IOLBF, 0);
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, block_is_translated);
    qemu_plugin_register_vcpu_syscall_cb(plugin, call_starts);
    qemu_plugin_register_vcpu_syscall_ret_cb(plugin, call_returns);
    return 0;
}
