// Replaces src/store.c in a native unit test. Each collection has one sorted array, and the call may be NULL.

#include "internal.h"

typedef struct {
    eddy_bytes key, value;
} stored_entry;

typedef struct {
    const eddy_collection *collection;
    eddy_buffer entries;
} stored_collection;

static eddy_buffer collections;
// Keys and values are never freed.
static eddy_arena arena;

static eddy_buffer *get_entries(const eddy_collection *collection) {
    stored_collection *stored = (stored_collection *)collections.data;
    for (size_t i = 0; i < collections.len / sizeof *stored; i++)
        if (stored[i].collection == collection)
            return &stored[i].entries;
    EDDY_PUSH(&collections, stored_collection, .collection = collection);
    return get_entries(collection);
}

static stored_entry *get_entry(const eddy_collection *collection, size_t index) {
    return (stored_entry *)get_entries(collection)->data + index;
}

uint64_t eddy_count_entries_(eddy_call *, const eddy_collection *collection) {
    return get_entries(collection)->len / sizeof(stored_entry);
}

void eddy_clear_entries_(eddy_call *, const eddy_collection *collection) {
    get_entries(collection)->len = 0;
}

static int compare_keys(eddy_bytes a, eddy_bytes b) {
    size_t common_len = a.len < b.len ? a.len : b.len;
    int order = common_len > 0 ? memcmp(a.data, b.data, common_len) : 0;
    return order != 0 ? order : (a.len > b.len) - (a.len < b.len);
}

// Sets *index to the first entry that is not less than `key`. Returns true if that entry has `key`.
static bool find_entry(const eddy_collection *collection, eddy_bytes key, size_t *index) {
    size_t count = eddy_count_entries_(nullptr, collection), end = count;
    for (*index = 0; *index < end;) {
        size_t middle = (*index + end) / 2;
        if (compare_keys(get_entry(collection, middle)->key, key) < 0)
            *index = middle + 1;
        else
            end = middle;
    }
    return *index < count && compare_keys(get_entry(collection, *index)->key, key) == 0;
}

bool eddy_store_get(eddy_call *, const eddy_collection *collection, eddy_bytes key, eddy_bytes *value) {
    size_t index;
    if (!find_entry(collection, key, &index))
        return false;
    *value = get_entry(collection, index)->value;
    return true;
}

bool eddy_store_put(eddy_call *call, const eddy_collection *collection, eddy_bytes key, eddy_bytes value) {
    size_t index, count = eddy_count_entries_(call, collection);
    bool is_new = !find_entry(collection, key, &index);
    if (is_new) {
        eddy_extend(get_entries(collection), sizeof(stored_entry));
        memmove(get_entry(collection, index + 1), get_entry(collection, index), (count - index) * sizeof(stored_entry));
    }
    *get_entry(collection, index) = (stored_entry){eddy_arena_copy(&arena, key), eddy_arena_copy(&arena, value)};
    return is_new;
}

bool eddy_store_remove(eddy_call *, const eddy_collection *collection, eddy_bytes key) {
    size_t index;
    if (!find_entry(collection, key, &index))
        return false;
    size_t len = get_entries(collection)->len -= sizeof(stored_entry);
    memmove(get_entry(collection, index), get_entry(collection, index + 1), len - index * sizeof(stored_entry));
    return true;
}

void eddy_store_read_page(eddy_scan *scan) {
    static eddy_buffer data;
    size_t start, end = eddy_count_entries_(scan->call, scan->collection);
    find_entry(scan->collection, scan->start, &start);
    if (scan->end.data)
        find_entry(scan->collection, scan->end, &end);
    uint32_t *ends = eddy_alloc(2 * scan->limit * sizeof *ends);
    for (data.len = scan->cell_count = 0; start < end && scan->cell_count < 2 * scan->limit;) {
        const stored_entry *entry = get_entry(scan->collection, scan->order == EDDY_DESCENDING ? --end : start++);
        eddy_append(&data, entry->key.data, entry->key.len);
        ends[scan->cell_count++] = (uint32_t)data.len;
        eddy_append(&data, entry->value.data, entry->value.len);
        ends[scan->cell_count++] = (uint32_t)data.len;
    }
    scan->data = eddy_arena_copy(&eddy_call_arena, (eddy_bytes){data.data, data.len}).data;
    scan->ends = ends;
    scan->has_more = start < end;
}
