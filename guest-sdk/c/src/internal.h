// What the SDK's files share.

#pragma once

#include <stdarg.h>
#include <string.h>

#include "eddy.h"

// memory.c

// Memory that is handed out in order and freed all at once.
typedef struct {
    struct eddy_block *blocks;
    char *next, *end;
} eddy_arena;

// Holds one call's arguments, and all that its handlers allocate.
extern eddy_arena eddy_call_arena;

// Not zeroed.
void *eddy_arena_take(eddy_arena *arena, size_t size);
eddy_string eddy_arena_copy(eddy_arena *arena, eddy_string text);
// What was handed out stays as it is until the next take, so the host can still read a call's result.
void eddy_arena_release(eddy_arena *arena);

// A growing array, whose memory is kept between calls. Its length is in bytes.
typedef struct {
    char *data;
    size_t len, capacity;
} eddy_buffer;

void eddy_grow(eddy_buffer *buffer, size_t more);

// Adds `size` bytes, and returns them to be filled.
static inline void *eddy_extend(eddy_buffer *buffer, size_t size) {
    if (buffer->capacity - buffer->len < size)
        eddy_grow(buffer, size);
    buffer->len += size;
    return buffer->data + buffer->len - size;
}

static inline void eddy_append(eddy_buffer *buffer, const void *data, size_t size) {
    if (size > 0)
        memcpy(eddy_extend(buffer, size), data, size);
}

#define EDDY_PUSH(buffer, T, ...) (*(T *)eddy_extend(buffer, sizeof(T)) = (T){__VA_ARGS__})

// A copy whose size is not a constant is a call out of Wasm, so the usual sizes are spelled out.
static inline void copy_scalar(void *to, const void *from, size_t size) {
    if (size == 8)
        memcpy(to, from, 8);
    else if (size == 4)
        memcpy(to, from, 4);
    else if (size == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 1);
}

// text.c

eddy_string eddy_vformat(const char *format, va_list arguments);
// A copy with `?` for each byte that is not UTF-8, since the host traps on a string that is not.
eddy_string eddy_valid_text(eddy_string text);

// postcard.c

// Reads a value from the front of `in`. Its strings point into `in`, and its lists into `arena`.
bool eddy_decode(const eddy_type *type, eddy_string *in, void *value, eddy_arena *arena);
void eddy_encode(const eddy_type *type, const void *value, eddy_buffer *out);
// Zero, apart from the fields that have a default.
void eddy_initialise(const eddy_type *type, void *value);
// "text", "bytes" or "json" for a type that is a record's cell as it stands; otherwise NULL.
const char *eddy_plain_encoding(const eddy_type *type);
extern const eddy_type eddy_headers_type;

// store.c, which also defines eddy_count_entries_ and eddy_clear_entries_

bool eddy_store_get(eddy_call *call, const eddy_collection *collection, eddy_bytes key, eddy_bytes *value);
bool eddy_store_put(eddy_call *call, const eddy_collection *collection, eddy_bytes key, eddy_bytes value);
bool eddy_store_remove(eddy_call *call, const eddy_collection *collection, eddy_bytes key);
// Sets the scan's cells and `has_more`, from its bounds, its order and its limit.
void eddy_store_read_page(eddy_scan *scan);

// manifest.c

// An empty struct for a process function that has only collections.
const eddy_type *eddy_get_state_type(const eddy_function *function);
void eddy_describe(const eddy_function *functions, eddy_buffer *out);

// The extra columns of wit/README.md. Column i is the bit 1 << i of `reads` and `writes`.
enum { KEY_COLUMN, TIME_COLUMN, HEADERS_COLUMN, TOMBSTONE_COLUMN, PORT_COLUMN, NOW_COLUMN, WINDOW_COLUMN, COLUMNS };
extern const char *const eddy_column_names[COLUMNS];
