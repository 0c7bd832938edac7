// Throws through cleanups and handlers. For each landing, standard output gets three 64-bit words: the return
// address that the exception passed, the start of the function that holds it, and where the C++ runtime landed.
// Standard error gets its mappings.
#include <cstdint>
#include <cstdio>
#include <dlfcn.h>
#include <unwind.h>

// The personality routine calls this to choose the landing pad.
extern "C" void _Unwind_SetIP(_Unwind_Context *context, _Unwind_Ptr pad) {
    uint64_t words[] = {_Unwind_GetIP(context), _Unwind_GetRegionStart(context), pad};
    fwrite(words, 8, 3, stdout);
    reinterpret_cast<decltype(&_Unwind_SetIP)>(dlsym(RTLD_NEXT, "_Unwind_SetIP"))(context, pad);
}

static volatile int sink;

struct Guard {
    ~Guard() { sink = sink + 1; }
};

[[gnu::noinline]] static void descend(int depth) {
    Guard guard;
    if (depth == 0) throw depth;
    descend(depth - 1);
}

[[gnu::noinline]] static void rethrow() {
    try {
        descend(sink + 2);
    } catch (...) {
        Guard guard;
        throw;
    }
}

int main() {
    try {
        rethrow();
    } catch (int) {
    }
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int byte; (byte = getc(maps)) != EOF;) putc(byte, stderr);
}
