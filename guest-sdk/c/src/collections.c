// Maps, sets and lists, on an ordered map of bytes. wit/README.md defines the key encoding and a list's positions.

#include <assert.h>

#include "internal.h"

// Pages start small, because many scans end after a few entries.
enum { FIRST_PAGE_ENTRIES = 4, MAX_PAGE_ENTRIES = 1024 };

static const uint64_t SIGN_BIT = UINT64_C(1) << 63;

static bool is_signed(const eddy_type *type) {
    return type->kind == EDDY_KIND_SIGNED || type == EDDY_TYPE(int8_t);
}

static void encode_field(const eddy_type *type, const char *value, eddy_buffer *out) {
    if (type->kind == EDDY_KIND_STRUCT) {
        for (const eddy_field *field = type->fields; field->name; field++)
            encode_field(field->type, value + field->offset, out);
    } else if (type->kind == EDDY_KIND_STRING) {
        const eddy_string *text = (const eddy_string *)value;
        for (size_t i = 0; i < text->len; i++) {
            EDDY_PUSH(out, char, text->data[i]);
            if (text->data[i] == 0)
                EDDY_PUSH(out, char, 1);
        }
        eddy_append(out, "\0", 2);
    } else if (type == EDDY_TYPE(bool)) {
        EDDY_PUSH(out, char, *value);
    } else {
        uint64_t number = 0;
        size_t unused_bits = 64 - 8 * type->size;
        copy_scalar(&number, value, type->size);
        if (is_signed(type))
            number = (uint64_t)((int64_t)(number << unused_bits) >> unused_bits) ^ SIGN_BIT;
        number = __builtin_bswap64(number);
        memcpy(eddy_extend(out, sizeof number), &number, sizeof number);
    }
}

// Returns the position after the field. The host has validated the key.
static const char *decode_field(const eddy_type *type, const char *in, char *value) {
    if (type->kind == EDDY_KIND_STRUCT) {
        for (const eddy_field *field = type->fields; field->name; field++)
            in = decode_field(field->type, in, value + field->offset);
        return in;
    }
    if (type->kind == EDDY_KIND_STRING) {
        const char *end = in;
        while (end[0] != 0 || end[1] != 0)
            end++;
        char *text = eddy_arena_take(&eddy_call_arena, (size_t)(end - in));
        size_t len = 0;
        for (; in < end; in += *in == 0 ? 2 : 1)
            text[len++] = *in;
        *(eddy_string *)value = (eddy_string){text, len};
        return end + 2;
    }
    if (type == EDDY_TYPE(bool)) {
        *value = *in;
        return in + 1;
    }
    uint64_t number;
    memcpy(&number, in, sizeof number);
    number = __builtin_bswap64(number) ^ (is_signed(type) ? SIGN_BIT : 0);
    copy_scalar(value, &number, type->size);
    return in + sizeof number;
}

static const eddy_type *get_key_type(const eddy_collection *collection) {
    return collection->key ? collection->key : EDDY_TYPE(int64_t);
}

// The result is valid until the next call.
static eddy_bytes encode_key(const eddy_collection *collection, const void *key) {
    static eddy_buffer buffer;
    const eddy_type *type = get_key_type(collection);
    if (type->kind == EDDY_KIND_STRING)
        return *(const eddy_bytes *)key;
    buffer.len = 0;
    encode_field(type, key, &buffer);
    return (eddy_bytes){buffer.data, buffer.len};
}

static void decode_value(const eddy_collection *collection, eddy_bytes cell, void *value) {
    [[maybe_unused]] bool matches_value_type = !value || eddy_decode(collection->value, &cell, value, &eddy_call_arena);
    assert(matches_value_type);
}

bool eddy_get_entry_(eddy_call *call, const eddy_collection *collection, const void *key, void *value) {
    eddy_bytes cell;
    if (!eddy_store_get(call, collection, encode_key(collection, key), &cell))
        return false;
    decode_value(collection, cell, value);
    return true;
}

bool eddy_put_entry_(eddy_call *call, const eddy_collection *collection, const void *key, const void *value) {
    static eddy_buffer buffer;
    buffer.len = 0;
    if (value)
        eddy_encode(collection->value, value, &buffer);
    return eddy_store_put(call, collection, encode_key(collection, key), (eddy_bytes){buffer.data, buffer.len});
}

bool eddy_remove_entry_(eddy_call *call, const eddy_collection *collection, const void *key) {
    return eddy_store_remove(call, collection, encode_key(collection, key));
}

eddy_scan eddy_start_scan_(eddy_call *call, const eddy_collection *collection, const void *start, const void *end,
                           eddy_order order) {
    eddy_scan scan = {
        .call = call, .collection = collection, .order = order, .has_more = true, .limit = FIRST_PAGE_ENTRIES};
    if (start)
        scan.start = eddy_arena_copy(&eddy_call_arena, encode_key(collection, start));
    if (end)
        scan.end = eddy_arena_copy(&eddy_call_arena, encode_key(collection, end));
    return scan;
}

static eddy_bytes get_cell(const eddy_scan *scan, size_t index) {
    uint32_t start = index == 0 ? 0 : scan->ends[index - 1];
    return (eddy_bytes){scan->data + start, scan->ends[index] - start};
}

static void read_next_page(eddy_scan *scan) {
    if (scan->cell_count > 0) {
        eddy_bytes last_key = get_cell(scan, scan->cell_count - 2);
        if (scan->order == EDDY_DESCENDING)
            scan->end = last_key;
        else
            scan->start =
                (eddy_bytes){memcpy(eddy_alloc(last_key.len + 1), last_key.data, last_key.len), last_key.len + 1};
        scan->limit = scan->limit < MAX_PAGE_ENTRIES / 4 ? 4 * scan->limit : MAX_PAGE_ENTRIES;
    }
    scan->next_cell = 0;
    eddy_store_read_page(scan);
}

bool eddy_read_next_(eddy_scan *scan, const eddy_collection *collection, void *key, void *value) {
    assert(scan->collection == collection);
    if (scan->next_cell == scan->cell_count && scan->has_more)
        read_next_page(scan);
    if (scan->next_cell == scan->cell_count)
        return false;
    eddy_bytes key_cell = get_cell(scan, scan->next_cell++);
    if (key && get_key_type(collection)->kind == EDDY_KIND_STRING)
        *(eddy_bytes *)key = key_cell;
    else if (key)
        decode_field(get_key_type(collection), key_cell.data, key);
    decode_value(collection, get_cell(scan, scan->next_cell++), value);
    return true;
}

static bool read_end(eddy_call *call, const eddy_collection *list, eddy_order order, int64_t *position, void *item) {
    eddy_scan scan = eddy_start_scan_(call, list, nullptr, nullptr, order);
    scan.limit = 1;
    return eddy_read_next_(&scan, list, position, item);
}

void eddy_push_item_(eddy_call *call, const eddy_collection *list, eddy_order order, const void *item) {
    int64_t position = 0;
    if (read_end(call, list, order, &position, nullptr))
        position += order == EDDY_DESCENDING ? 1 : -1;
    eddy_put_entry_(call, list, &position, item);
}

bool eddy_pop_item_(eddy_call *call, const eddy_collection *list, eddy_order order, void *item) {
    int64_t position;
    return read_end(call, list, order, &position, item) && eddy_remove_entry_(call, list, &position);
}

static bool find_position(eddy_call *call, const eddy_collection *list, uint64_t index, int64_t *position) {
    if (index >= eddy_count_entries_(call, list) || !read_end(call, list, EDDY_ASCENDING, position, nullptr))
        return false;
    *position += (int64_t)index;
    return true;
}

bool eddy_get_item_(eddy_call *call, const eddy_collection *list, uint64_t index, void *item) {
    int64_t position;
    return find_position(call, list, index, &position) && eddy_get_entry_(call, list, &position, item);
}

bool eddy_set_item_(eddy_call *call, const eddy_collection *list, uint64_t index, const void *item) {
    int64_t position;
    return find_position(call, list, index, &position) && !eddy_put_entry_(call, list, &position, item);
}
