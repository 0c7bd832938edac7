// A small interpreter. It calls `collatz` exactly 10,000 times, and never calls `fail`.

#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))

enum { NEXT, COLLATZ, FIBONACCI, SORT, AGAIN, HALT };

static const unsigned char program[] = {NEXT, COLLATZ, FIBONACCI, SORT, AGAIN, HALT};
static volatile unsigned rounds = 10000;

APART unsigned collatz(unsigned long number) {
    unsigned steps = 0;
    for (; number != 1; steps++)
        number = number & 1 ? 3 * number + 1 : number / 2;
    return steps;
}

APART unsigned fibonacci(unsigned number) {
    return number < 2 ? number : fibonacci(number - 1) + fibonacci(number - 2);
}

static int compare(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

APART unsigned median(unsigned seed) {
    int numbers[24];
    for (int index = 0; index < 24; index++)
        numbers[index] = (seed = seed * 1103515245 + 12345) >> 20;
    qsort(numbers, 24, sizeof *numbers, compare);
    return numbers[12];
}

APART void fail(unsigned operation) {
    fprintf(stderr, "unknown operation %u\n", operation);
    exit(1);
}

APART unsigned long run(const unsigned char *code) {
    unsigned long sum = 0;
    for (unsigned at = 0, round = 0;; at++) {
        switch (code[at]) {
        case NEXT: round++; break;
        case COLLATZ: sum += collatz(round % 64 + 1); break;
        case FIBONACCI: sum += round % 20 ? 0 : fibonacci(9); break;
        case SORT: sum += round % 50 ? 0 : median(round); break;
        case AGAIN: at = round < rounds ? -1u : at; break;
        case HALT: return sum;
        default: fail(code[at]);
        }
    }
}

int main(void) {
    const unsigned char *volatile code = program;
    printf("%lu\n", run(code));
}
