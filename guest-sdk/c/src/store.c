// The interface `entries` of wit/plugin.wit, with its arguments flattened as the canonical ABI has them.

#include "call.h"

#define IMPORT(name) __attribute__((import_module("eddy:plugin/entries@1.0.0"), import_name(name)))
#define ADDRESS_PARAMETERS uint32_t row, uint32_t collection
#define BYTES_PARAMETERS(name) const char *name, size_t name##_len

typedef struct {
    abi_column cells;
    bool has_more;
} abi_page;

IMPORT("get") void eddy_host_get(ADDRESS_PARAMETERS, BYTES_PARAMETERS(key), abi_option *result);
IMPORT("put") bool eddy_host_put(ADDRESS_PARAMETERS, BYTES_PARAMETERS(key), BYTES_PARAMETERS(value));
IMPORT("remove") bool eddy_host_remove(ADDRESS_PARAMETERS, BYTES_PARAMETERS(key));
IMPORT("scan")
void eddy_host_scan(ADDRESS_PARAMETERS, BYTES_PARAMETERS(start), bool has_end, BYTES_PARAMETERS(end), bool reverse,
                    uint32_t limit, abi_page *result);
IMPORT("count") uint64_t eddy_host_count(ADDRESS_PARAMETERS);
IMPORT("clear") void eddy_host_clear(ADDRESS_PARAMETERS);

static uint32_t find_index(const eddy_call *call, const eddy_collection *collection) {
    const eddy_function *function = call->opened->function;
    for (uint32_t i = 0; i < EDDY_MAX_COLLECTIONS; i++)
        if (function->collections[i] == collection)
            return i;
    eddy_abort_(nullptr, 0, "the function `%s` uses `%s`, which is not in its .collections", function->name,
                collection->name);
}

bool eddy_store_get(eddy_call *call, const eddy_collection *collection, eddy_bytes key, eddy_bytes *value) {
    abi_option result = {};
    eddy_host_get(call->row, find_index(call, collection), key.data, key.len, &result);
    *value = (eddy_bytes){result.list.items, result.list.len};
    return result.some;
}

bool eddy_store_put(eddy_call *call, const eddy_collection *collection, eddy_bytes key, eddy_bytes value) {
    return eddy_host_put(call->row, find_index(call, collection), key.data, key.len, value.data, value.len);
}

bool eddy_store_remove(eddy_call *call, const eddy_collection *collection, eddy_bytes key) {
    return eddy_host_remove(call->row, find_index(call, collection), key.data, key.len);
}

void eddy_store_read_page(eddy_scan *scan) {
    abi_page page;
    eddy_host_scan(scan->call->row, find_index(scan->call, scan->collection), scan->start.data, scan->start.len,
                   scan->end.data != nullptr, scan->end.data, scan->end.len, scan->order == EDDY_DESCENDING,
                   scan->limit, &page);
    scan->data = page.cells.data.data;
    scan->ends = page.cells.ends;
    scan->cell_count = page.cells.len;
    scan->has_more = page.has_more;
}

uint64_t eddy_count_entries_(eddy_call *call, const eddy_collection *collection) {
    return eddy_host_count(call->row, find_index(call, collection));
}

void eddy_clear_entries_(eddy_call *call, const eddy_collection *collection) {
    eddy_host_clear(call->row, find_index(call, collection));
}
