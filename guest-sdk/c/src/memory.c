// Arenas and buffers.

#include <stdlib.h>

#include "internal.h"

enum { ALIGNMENT = alignof(max_align_t), SMALLEST_BLOCK = 4096 };

struct eddy_block {
    struct eddy_block *older;
    size_t size;
    alignas(ALIGNMENT) char data[];
};

eddy_arena eddy_call_arena;

// The host may be in the middle of passing arguments, when a call to it is not allowed, so there is no message.
static void *resize(void *memory, size_t size) {
    memory = size <= SIZE_MAX / 2 ? realloc(memory, size) : nullptr;
    if (!memory)
        __builtin_trap();
    return memory;
}

static void refill(eddy_arena *arena, size_t size) {
    struct eddy_block *block = arena->blocks;
    bool released = block && !arena->next;
    while (released && block->older) {
        struct eddy_block *older = block->older;
        block->older = older->older;
        free(older);
    }
    if (!released || block->size < size) {
        size_t doubled = block ? 2 * block->size : SMALLEST_BLOCK;
        size = size > doubled ? size : doubled;
        block = resize(nullptr, sizeof *block + size);
        *block = (struct eddy_block){arena->blocks, size};
    }
    *arena = (eddy_arena){block, block->data, block->data + block->size};
}

void *eddy_arena_take(eddy_arena *arena, size_t size) {
    if (size > SIZE_MAX / 2)
        __builtin_trap();
    size = (size / ALIGNMENT + 1) * ALIGNMENT;
    if ((size_t)(arena->end - arena->next) < size)
        refill(arena, size);
    arena->next += size;
    return arena->next - size;
}

eddy_string eddy_arena_copy(eddy_arena *arena, eddy_string text) {
    char *copy = eddy_arena_take(arena, text.len);
    if (text.len > 0)
        memcpy(copy, text.data, text.len);
    return (eddy_string){copy, text.len};
}

void eddy_arena_release(eddy_arena *arena) {
    arena->next = arena->end = nullptr;
}

void *eddy_alloc(size_t size) {
    return memset(eddy_arena_take(&eddy_call_arena, size), 0, size);
}

void eddy_grow(eddy_buffer *buffer, size_t more) {
    if (more > SIZE_MAX / 2)
        __builtin_trap();
    size_t needed = buffer->len + more, doubled = 2 * buffer->capacity;
    buffer->capacity = needed > doubled ? needed : doubled;
    buffer->data = resize(buffer->data, buffer->capacity);
}
