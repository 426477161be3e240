// Per-entry state: maps, sets and lists that the host stores for each key. Included by eddy.h.
//
//     EDDY_MAP_STATE(counts, eddy_string, int64_t);
//
// declares a collection and its functions, such as counts_get. A process function lists it in its `.collections`, as
// EDDY_COLLECTION(counts). A key is a bool, an integer, an eddy_string, an eddy_bytes, an eddy_timestamp, an eddy_date
// or a struct of those. What a read returns lasts until the end of the batch.

#pragma once

#include "eddy_data.h"

typedef struct eddy_call eddy_call;

typedef struct {
    const char *name;
    // A list has no key type, and a set no value type.
    const eddy_type *key, *value;
} eddy_collection;

#define EDDY_COLLECTION(name) (&eddy_collection_##name)

typedef enum { EDDY_ASCENDING, EDDY_DESCENDING } eddy_order;

// A position in a range. Its fields are private. The loop may update or remove the current entry. It may miss other
// changes, because entries are read a page at a time.
typedef struct {
    eddy_call *call;
    const eddy_collection *collection;
    eddy_order order;
    // The encoded bounds of the entries after this page. The end is unbounded if its data is NULL.
    eddy_bytes start, end;
    bool has_more;
    uint32_t limit;
    const char *data;
    const uint32_t *ends;
    size_t cell_count, next_cell;
} eddy_scan;

// _get returns false if the key is absent, and then leaves *value as it was. _put returns true if the key is new, and
// _remove if it existed. _scan covers the keys from *start up to but excluding *end, where NULL is unbounded. _next
// returns false at the end of the range, and takes NULL for a result that is not needed.
#define EDDY_MAP_STATE(name, K, V)                                                                                     \
    EDDY_DECLARE_COLLECTION_(name, EDDY_TYPE(K), EDDY_TYPE(V));                                                        \
    EDDY_KEYED_FUNCTIONS_(name, K)                                                                                     \
    EDDY_INLINE_ bool name##_get(eddy_call *call, K key, V *value) {                                                   \
        return eddy_get_entry_(call, EDDY_COLLECTION(name), &key, value);                                              \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_put(eddy_call *call, K key, V value) {                                                    \
        return eddy_put_entry_(call, EDDY_COLLECTION(name), &key, &value);                                             \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_next(eddy_scan *scan, K *key, V *value) {                                                 \
        return eddy_read_next_(scan, EDDY_COLLECTION(name), key, value);                                               \
    }                                                                                                                  \
    EDDY_COMMON_FUNCTIONS_(name)

// _insert returns true if the member is new. The rest is as for a map.
#define EDDY_SET_STATE(name, K)                                                                                        \
    EDDY_DECLARE_COLLECTION_(name, EDDY_TYPE(K), nullptr);                                                             \
    EDDY_KEYED_FUNCTIONS_(name, K)                                                                                     \
    EDDY_INLINE_ bool name##_contains(eddy_call *call, K member) {                                                     \
        return eddy_get_entry_(call, EDDY_COLLECTION(name), &member, nullptr);                                         \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_insert(eddy_call *call, K member) {                                                       \
        return eddy_put_entry_(call, EDDY_COLLECTION(name), &member, nullptr);                                         \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_next(eddy_scan *scan, K *member) {                                                        \
        return eddy_read_next_(scan, EDDY_COLLECTION(name), member, nullptr);                                          \
    }                                                                                                                  \
    EDDY_COMMON_FUNCTIONS_(name)

// The functions that return a bool return false if there is no such item.
#define EDDY_LIST_STATE(name, T)                                                                                       \
    EDDY_DECLARE_COLLECTION_(name, nullptr, EDDY_TYPE(T));                                                             \
    EDDY_INLINE_ void name##_push_front(eddy_call *call, T item) {                                                     \
        eddy_push_item_(call, EDDY_COLLECTION(name), EDDY_ASCENDING, &item);                                           \
    }                                                                                                                  \
    EDDY_INLINE_ void name##_push_back(eddy_call *call, T item) {                                                      \
        eddy_push_item_(call, EDDY_COLLECTION(name), EDDY_DESCENDING, &item);                                          \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_pop_front(eddy_call *call, T *item) {                                                     \
        return eddy_pop_item_(call, EDDY_COLLECTION(name), EDDY_ASCENDING, item);                                      \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_pop_back(eddy_call *call, T *item) {                                                      \
        return eddy_pop_item_(call, EDDY_COLLECTION(name), EDDY_DESCENDING, item);                                     \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_get(eddy_call *call, uint64_t index, T *item) {                                           \
        return eddy_get_item_(call, EDDY_COLLECTION(name), index, item);                                               \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_set(eddy_call *call, uint64_t index, T item) {                                            \
        return eddy_set_item_(call, EDDY_COLLECTION(name), index, &item);                                              \
    }                                                                                                                  \
    EDDY_INLINE_ eddy_scan name##_scan(eddy_call *call, eddy_order order) {                                            \
        return eddy_start_scan_(call, EDDY_COLLECTION(name), nullptr, nullptr, order);                                 \
    }                                                                                                                  \
    EDDY_INLINE_ bool name##_next(eddy_scan *scan, T *item) {                                                          \
        return eddy_read_next_(scan, EDDY_COLLECTION(name), nullptr, item);                                            \
    }                                                                                                                  \
    EDDY_COMMON_FUNCTIONS_(name)

// The rest serves the macros above.

#define EDDY_INLINE_ [[maybe_unused]] static inline

// Weak, so that a collection declared in a header has one address in all files.
#define EDDY_DECLARE_COLLECTION_(name, key, value)                                                                     \
    __attribute__((weak)) const eddy_collection eddy_collection_##name = {#name, key, value}

#define EDDY_KEYED_FUNCTIONS_(name, K)                                                                                 \
    EDDY_INLINE_ bool name##_remove(eddy_call *call, K key) {                                                          \
        return eddy_remove_entry_(call, EDDY_COLLECTION(name), &key);                                                  \
    }                                                                                                                  \
    EDDY_INLINE_ eddy_scan name##_scan(eddy_call *call, const K *start, const K *end, eddy_order order) {              \
        return eddy_start_scan_(call, EDDY_COLLECTION(name), start, end, order);                                       \
    }

// Ends with a declaration, which takes the caller's semicolon.
#define EDDY_COMMON_FUNCTIONS_(name)                                                                                   \
    EDDY_INLINE_ uint64_t name##_count(eddy_call *call) {                                                              \
        return eddy_count_entries_(call, EDDY_COLLECTION(name));                                                       \
    }                                                                                                                  \
    EDDY_INLINE_ void name##_clear(eddy_call *call) {                                                                  \
        eddy_clear_entries_(call, EDDY_COLLECTION(name));                                                              \
    }                                                                                                                  \
    extern const eddy_collection eddy_collection_##name

bool eddy_get_entry_(eddy_call *call, const eddy_collection *collection, const void *key, void *value);
bool eddy_put_entry_(eddy_call *call, const eddy_collection *collection, const void *key, const void *value);
bool eddy_remove_entry_(eddy_call *call, const eddy_collection *collection, const void *key);
uint64_t eddy_count_entries_(eddy_call *call, const eddy_collection *collection);
void eddy_clear_entries_(eddy_call *call, const eddy_collection *collection);
eddy_scan eddy_start_scan_(eddy_call *call, const eddy_collection *collection, const void *start, const void *end,
                           eddy_order order);
bool eddy_read_next_(eddy_scan *scan, const eddy_collection *collection, void *key, void *value);
// These two act on the end at which a scan in `order` starts.
void eddy_push_item_(eddy_call *call, const eddy_collection *list, eddy_order order, const void *item);
bool eddy_pop_item_(eddy_call *call, const eddy_collection *list, eddy_order order, void *item);
bool eddy_get_item_(eddy_call *call, const eddy_collection *list, uint64_t index, void *item);
bool eddy_set_item_(eddy_call *call, const eddy_collection *list, uint64_t index, const void *item);
