// Stops itself at many places, and at each writes its registers, its stack, the code there and the frames that
// the C++ runtime's own unwinder finds. Standard output gets lists of 64-bit words, each after its length.
// Standard error gets its mappings.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <signal.h>
#include <ucontext.h>

static char *stack_end;
static volatile int sink;

static void put(const void *words, uint64_t count) {
    fwrite(&count, 8, 1, stdout);
    fwrite(words, 8, count, stdout);
}

static void witness(int, siginfo_t *, void *context) {
    auto &m = static_cast<ucontext_t *>(context)->uc_mcontext;
    // The registers are in the order of the kernel's asm/perf_regs.h.
#ifdef __x86_64__
    auto *g = m.gregs;
    greg_t registers[24] = {g[REG_RAX], g[REG_RBX], g[REG_RCX], g[REG_RDX], g[REG_RSI],
                            g[REG_RDI], g[REG_RBP], g[REG_RSP], g[REG_RIP]};
    for (int i = 0; i < 8; i++) registers[16 + i] = g[REG_R8 + i];
    put(registers, 24);
    char *sp = (char *)g[REG_RSP], *pc = (char *)g[REG_RIP];
#else
    put(&m.regs, 33);
    char *sp = (char *)m.sp, *pc = (char *)m.pc;
#endif
    put(sp, (stack_end - sp) / 8);
    put(pc, 1);
    // The first is in this handler, and the second is where every handler returns to.
    void *frames[64];
    put(frames + 1, backtrace(frames, 64) - 1);
}

// On x86, the trap flag stops it after every instruction: in prologues, stubs and the dynamic linker.
#ifdef __x86_64__
extern "C" void toggle_stepping();
asm(R"(.pushsection .text
toggle_stepping:
    .cfi_startproc
    pushfq
    .cfi_adjust_cfa_offset 8
    xorl $256, (%rsp)
    popfq
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .popsection)");
#else
static void toggle_stepping() { raise(SIGTRAP); }
#endif

[[gnu::noinline]] static int recurse(int depth) {
    alignas(64) volatile char aligned[64];
    volatile char *sized = (char *)__builtin_alloca(depth + sink + 1);
    aligned[0] = sized[0] = depth;
    return (depth ? recurse(depth - 1) : raise(SIGTRAP)) + aligned[0];
}

static int compare(const void *one, const void *other) { return *(int *)one - *(int *)other + recurse(1) * 0; }

static void handler(int) { sink = recurse(2) * 0; }

int main(int, char **arguments) {
    stack_end = (char *)arguments;
    struct sigaction action = {};
    action.sa_sigaction = witness;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    int numbers[] = {2, 1};
    qsort(numbers, 2, sizeof(int), compare);
    toggle_stepping();
    sink = strtol(arguments[0], nullptr, 10);
    toggle_stepping();
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4096]; fgets(line, sizeof line, maps);) fputs(line, stderr);
}
