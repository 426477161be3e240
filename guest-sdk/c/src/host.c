// What the host offers, and the memory that it asks for.

#include <stdlib.h>
#include <unistd.h>

#include "internal.h"

#define IMPORT(name) __attribute__((import_module("eddy:plugin/host@1.0.0"), import_name(name)))

IMPORT("log") void eddy_host_log(eddy_level level, const char *message, size_t len);
IMPORT("aborting") void eddy_host_aborting(const char *message, size_t len);

void eddy_log(eddy_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    eddy_string message = eddy_valid_text(eddy_vformat(format, arguments));
    va_end(arguments);
    eddy_host_log(level, message.data, message.len);
}

void eddy_abort_(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    eddy_string message = eddy_vformat(format, arguments);
    va_end(arguments);
    if (file)
        message = eddy_format("aborted at %s:%d: %.*s", file, line, EDDY_PRINT(message));
    message = eddy_valid_text(message);
    eddy_host_aborting(message.data, message.len);
    __builtin_trap();
}

// The build points `assert` here, so that the error record has the message.
[[noreturn]] void eddy_assert_fail(const char *condition, const char *file, int line, const char *) {
    eddy_abort_(file, line, "assert(%s) failed", condition);
}

// Unseeded, every instance would repeat one sequence. This runs before the author's constructors, which may reseed.
__attribute__((constructor(101))) static void seed_generators(void) {
    unsigned seed;
    if (getentropy(&seed, sizeof seed) == 0) {
        srand(seed);
        srandom(seed);
        srand48(seed);
    }
}

// The host asks only for new blocks, never to resize one.
__attribute__((export_name("cabi_realloc"))) void *eddy_allocate_argument(void *, size_t, size_t, size_t size) {
    return eddy_arena_take(&eddy_call_arena, size);
}

// The WASI adapter keeps what it takes.
__attribute__((export_name("cabi_realloc_adapter"))) void *eddy_allocate_for_adapter(void *, size_t, size_t,
                                                                                     size_t size) {
    return malloc(size);
}
