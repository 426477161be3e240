// One call from the host. The `abi_` types are those of wit/plugin.wit, as the canonical ABI lays them out on wasm32.

#pragma once

#include "internal.h"

typedef struct {
    const void *items;
    size_t len;
} abi_list;

typedef struct {
    bool some;
    abi_list list;
} abi_option;

typedef struct {
    eddy_bytes data;
    const uint32_t *ends;
    size_t len;
} abi_column;

typedef struct {
    eddy_string name;
    abi_column cells;
} abi_named_column;

typedef struct {
    abi_column values;
    abi_option extra;
} abi_records;

typedef struct {
    uint32_t row;
    eddy_string message;
} abi_failure;

typedef struct {
    abi_records records;
    abi_list rows, failures;
} abi_outputs;

typedef struct {
    abi_records records;
    const uint8_t *kinds;
    size_t kind_count;
    const uint32_t *slots;
    size_t slot_count;
    abi_column states;
} abi_events;

typedef struct {
    abi_outputs outputs;
    abi_column states;
    abi_list state_rows, timers;
} abi_changes;

typedef struct {
    bool some;
    uint32_t handle;
} abi_optional_handle;

typedef struct {
    uint32_t process;
    abi_optional_handle trigger, convert;
    uint32_t handler, max_controls;
} abi_feedback_loop;

typedef struct {
    uint32_t row;
    uint8_t kind;
    int64_t at;
    bool cancel;
} abi_timer;

typedef struct {
    uint32_t row;
    eddy_string method, path;
    eddy_headers headers;
    eddy_bytes body;
    abi_list arguments;
    eddy_bytes memo;
} abi_request;

enum { FOUND, MISSING, TIMED_OUT, FAILED };

typedef struct {
    uint8_t outcome;
    uint16_t status;
    eddy_headers headers;
    eddy_bytes body, memo;
} abi_reply;

static inline eddy_bytes cell_of(const abi_column *column, size_t index) {
    uint32_t start = index == 0 ? 0 : column->ends[index - 1];
    return (eddy_bytes){column->data.data + start, column->ends[index] - start};
}

// A column that goes to the host.
typedef struct {
    eddy_buffer data, ends;
} out_column;

static inline void end_cell(out_column *column) {
    EDDY_PUSH(&column->ends, uint32_t, (uint32_t)column->data.len);
}

static inline size_t count_cells(const out_column *column) {
    return column->ends.len / sizeof(uint32_t);
}

static inline abi_column finished(const out_column *column) {
    return (abi_column){
        {column->data.data, column->data.len}, (const uint32_t *)column->ends.data, count_cells(column)};
}

#define LIST_OF(buffer, T) ((abi_list){(buffer).data, (buffer).len / sizeof(T)})

// A function, opened for one node.
typedef struct {
    const eddy_function *function;
    // The function's control handlers and then its named inputs, as in the manifest's `controls`.
    const eddy_handler *handlers[EDDY_MAX_CONTROLS + EDDY_MAX_INPUTS];
    size_t max_input_size;
    void *config, *shared;
    eddy_arena config_arena, shared_arena;
    // The state that an empty cell stands for, encoded.
    eddy_buffer initial_state;
} opened_function;

struct eddy_call {
    const opened_function *opened;
    abi_column values;
    // NULL where absent.
    const abi_column *extra[COLUMNS];
    // The columns that the handlers may ask for, as in `reads`.
    unsigned readable;
    // Room for any handler's value.
    void *scratch;

    // The current row's.
    uint32_t row;
    void *state;
    const eddy_type *state_type;
    const abi_reply *reply;
    bool failed, fired;

    // What goes back. Its memory is reused by the next call.
    struct {
        out_column values, states, extra[COLUMNS];
        eddy_buffer rows, failures, fired, state_rows, timers, requests;
    } out;
};

// Starts a call, and ends it. The result stays readable after the end.
eddy_call *eddy_begin(const opened_function *opened, const abi_records *records);
void eddy_end(void);
// As eddy_begin, in `call`, for a further function of the same export.
eddy_call *eddy_reset_call(eddy_call *call, const opened_function *opened, const abi_records *records);

// Makes `row` the current one.
static inline void select_row(eddy_call *call, size_t row) {
    call->row = (uint32_t)row;
    call->failed = call->fired = false;
}

// Runs a handler on the current row's value, and says whether it succeeded.
bool eddy_handle(eddy_call *call, const eddy_handler *handler);
// As eddy_handle, with `cell` as the row's value.
bool eddy_handle_cell(eddy_call *call, const eddy_handler *handler, eddy_bytes cell);

// Reads a state, for which an empty cell is the default.
void *eddy_load(const eddy_type *type, eddy_bytes cell, eddy_arena *arena);

abi_outputs eddy_outputs(eddy_call *call);

// chain.c

typedef struct {
    // Either may be NULL.
    eddy_call *trigger, *convert;
    const eddy_handler *handler;
    // The controls of the current row. With a convert function, these are its outputs.
    out_column *controls;
    // The index of the first output that has not been fed back.
    size_t next_output;
    uint32_t max_controls, control_count;
} chained_loop;

// Feeds back the outputs of the current row of `process` until no control is left.
// Returns false if a function fails, or the row reaches `max_controls`.
bool eddy_feed_back(chained_loop *chain, eddy_call *process);
