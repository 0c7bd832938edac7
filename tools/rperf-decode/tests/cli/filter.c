/* A filter for the tests. Its declarations follow perf-dlfilter(1), and its first argument says what it does. */
#include <linux/perf_event.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

typedef unsigned long long u64;

struct sample {
    unsigned size;
    unsigned short latencies[2];
    u64 ip;
    int pid, tid;
    u64 time, addr, id, stream_id, period, weight, transaction, instructions, cycles;
    int cpu;
    unsigned flags;
    u64 memory[5];
    unsigned char mode, has_target;
    unsigned short misc;
    unsigned raw_size;
    const unsigned char *raw;
    u64 branch_count;
    const struct perf_branch_entry *branches;
    u64 frame_count;
    const u64 *frames;
    const char *event;
};

/* The older form, which ends at `comm`. */
struct location {
    unsigned size, offset;
    const char *symbol;
    u64 addr, start, end;
    const char *file;
    unsigned char binding, is_64_bit, is_kernel;
    unsigned id_size;
    const unsigned char *id;
    unsigned char is_filtered;
    const char *comm;
};

struct {
    const struct location *(*ip)(void *), *(*target)(void *);
    char **(*arguments)(void *, int *);
    int (*locate)(void *, u64, struct location *);
    const unsigned char *(*instruction)(void *, unsigned *);
    const char *(*line)(void *, unsigned *);
    struct perf_event_attr *(*attr)(void *);
    int (*code)(void *, u64, void *, unsigned);
    void *rest[120];
} perf_dlfilter_fns;

#define PERF perf_dlfilter_fns

static int count, early, late;
static char **arguments;

static int is(const char *task) { return !strcmp(arguments[0], task); }

int start(void **data, void *context) {
    arguments = PERF.arguments(context, &count);
    *data = &early;
    return is("fail-start") || PERF.ip(context) ? -5 : 0;
}

int filter_event_early(void *data, const struct sample *sample, void *context) {
    ++*(int *)data;
    if (is("flood"))
        printf("%70000llx\n", sample->ip);
    return is("flood");
}

static void describe(const struct sample *sample, void *context) {
    const struct location *ip = PERF.ip(context), *target = PERF.target(context);
    printf("%s %d/%d cpu %d time %llu period %llu flags %x mode %d config %llu", sample->event, sample->pid,
           sample->tid, sample->cpu, sample->time, sample->period, sample->flags, sample->mode,
           PERF.attr(context)->config);
    if (ip->symbol)
        printf(" in %s %s+%u %llx-%llx at %llx of %s id %02x/%u", ip->comm, ip->symbol, ip->offset, ip->start,
               ip->end, ip->addr, ip->file, ip->id[0], ip->id_size);
    if (target && target->symbol)
        printf(" to %s", target->symbol);
    if (sample->frames)
        printf(" frames %llu last %llx", sample->frame_count, sample->frames[sample->frame_count - 1]);
    if (sample->branch_count)
        printf(" from %llx", sample->branches[0].from);
    if (sample->raw)
        printf(" raw %u:%x", sample->raw_size, sample->raw[4]);
    printf("\n");
}

static void read_code(const struct sample *sample, void *context) {
    struct { struct location found; u64 guard; } old = {{.size = sizeof old.found}, 77};
    unsigned char code[8];
    unsigned length;
    const unsigned char *bytes = PERF.instruction(context, &length);
    PERF.locate(context, sample->addr, &old.found);
    printf("insn %u:%x code %d", length, bytes[0], PERF.code(context, sample->ip, code, 2));
    printf(":%x unmapped %d %s guard %llu\n", code[0], PERF.code(context, 8, code + 2, 2), old.found.symbol, old.guard);
}

int filter_event(void *data, const struct sample *sample, void *context) {
    const struct location *target = PERF.target(context);
    late++;
    if (is("fail-second"))
        return late == 2 ? -7 : 0;
    if (is("into") && target && target->symbol && !strcmp(target->symbol, arguments[1])) {
        printf("sample %d:", late);
        return 0;
    }
    if (is("describe"))
        describe(sample, context);
    if (is("code") && sample->addr)
        read_code(sample, context);
    for (u64 index = 0; is("frames") && index < sample->frame_count; index++) {
        struct location frame = {.size = sizeof frame};
        PERF.locate(context, sample->frames[index], &frame);
        if (frame.symbol)
            printf("%s+%u\n", frame.symbol, frame.offset);
    }
    return 1;
}

int stop(void *data, void *context) {
    printf("%d early, %d late, last argument %s\n", *(int *)data, late, arguments[count - 1]);
    return is("fail-stop") ? -9 : 0;
}

const char *filter_description(const char **long_description)
{
    *long_description = "It prints what it sees.";
    return "For tests";
}
