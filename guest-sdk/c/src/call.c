// What a handler can do with its call.

#include "call.h"

#define misuse(call, format, ...)                                                                                      \
    eddy_abort_(nullptr, 0, "the function `%s` " format, (call)->opened->function->name __VA_OPT__(, ) __VA_ARGS__)

const eddy_type eddy_type_eddy_timer = {.name = "eddy_timer"};

eddy_call *eddy_reset_call(eddy_call *call, const opened_function *opened, const abi_records *records) {
    call->opened = opened;
    call->values = records->values;
    call->readable = opened->function->reads;
    call->scratch = eddy_arena_take(&eddy_call_arena, opened->max_input_size);
    call->state_type = nullptr;
    call->reply = nullptr;

    const abi_named_column *named = records->extra.list.items;
    for (int column = 0; column < COLUMNS; column++) {
        call->extra[column] = nullptr;
        call->out.extra[column].data.len = call->out.extra[column].ends.len = 0;
        for (size_t i = 0; records->extra.some && i < records->extra.list.len; i++)
            if (eddy_equals(named[i].name, eddy_column_names[column]))
                call->extra[column] = &named[i].cells;
    }
    auto out = &call->out;
    out->values.data.len = out->values.ends.len = out->states.data.len = out->states.ends.len = 0;
    out->rows.len = out->failures.len = out->fired.len = out->state_rows.len = out->timers.len = out->requests.len = 0;
    return call;
}

eddy_call *eddy_begin(const opened_function *opened, const abi_records *records) {
    static eddy_call call;
    return eddy_reset_call(&call, opened, records);
}

void eddy_end(void) {
    eddy_arena_release(&eddy_call_arena);
}

static inline bool decode_record(const eddy_type *type, eddy_bytes cell, void *value) {
    if (type->kind != EDDY_KIND_STRING)
        return eddy_decode(type, &cell, value, &eddy_call_arena);
    *(eddy_string *)value = cell;
    return true;
}

[[gnu::always_inline]] inline bool eddy_handle_cell(eddy_call *call, const eddy_handler *handler, eddy_bytes cell) {
    if (decode_record(handler->type, cell, call->scratch))
        handler->run(call, call->scratch);
    else
        eddy_fail(call, "the value does not match its schema");
    return !call->failed;
}

bool eddy_handle(eddy_call *call, const eddy_handler *handler) {
    const abi_column *tombstones = call->extra[TOMBSTONE_COLUMN];
    if (!tombstones || cell_of(tombstones, call->row).len == 0)
        return eddy_handle_cell(call, handler, cell_of(&call->values, call->row));
    handler->run(call, nullptr);
    return !call->failed;
}

void *eddy_load(const eddy_type *type, eddy_bytes cell, eddy_arena *arena) {
    void *value = eddy_arena_take(arena, type->size);
    if (cell.len == 0)
        eddy_initialise(type, value);
    else if (!eddy_decode(type, &cell, value, arena))
        eddy_abort_(nullptr, 0, "a stored %s does not match its schema", type->name);
    return value;
}

static void expect_type(eddy_call *call, const char *what, const eddy_type *declared, const eddy_type *asked) {
    if (declared != asked)
        misuse(call, "has no %s of type %s here", what, asked->name);
}

const void *eddy_config_(eddy_call *call, const eddy_type *type) {
    expect_type(call, "config", call->opened->function->config, type);
    return call->opened->config;
}

void *eddy_state_(eddy_call *call, const eddy_type *type) {
    expect_type(call, "state", call->state_type, type);
    return call->state;
}

const void *eddy_shared_(eddy_call *call, const eddy_type *type) {
    expect_type(call, "shared state", call->opened->function->shared, type);
    return call->opened->shared;
}

static eddy_bytes extra_cell(eddy_call *call, int column) {
    if (!(call->readable & 1u << column))
        misuse(call, "cannot read `%s` here; is it in .reads?", eddy_column_names[column]);
    return call->extra[column] ? cell_of(call->extra[column], call->row) : (eddy_bytes){"", 0};
}

static bool read_times(eddy_bytes cell, eddy_timestamp *times, size_t count) {
    return cell.len == count * sizeof *times && memcpy(times, cell.data, cell.len);
}

eddy_string eddy_key(eddy_call *call) {
    return extra_cell(call, KEY_COLUMN);
}

bool eddy_time(eddy_call *call, eddy_timestamp *time) {
    return read_times(extra_cell(call, TIME_COLUMN), time, 1);
}

eddy_timestamp eddy_now(eddy_call *call) {
    eddy_timestamp now;
    if (!read_times(extra_cell(call, NOW_COLUMN), &now, 1))
        misuse(call, "is not a process, so it has no clock");
    return now;
}

bool eddy_window(eddy_call *call, eddy_timestamp *start, eddy_timestamp *end) {
    eddy_timestamp bounds[2] = {};
    bool bounded = read_times(extra_cell(call, WINDOW_COLUMN), bounds, 2);
    *start = bounds[0];
    *end = bounds[1];
    return bounded;
}

eddy_headers eddy_record_headers(eddy_call *call) {
    return *(eddy_headers *)eddy_load(&eddy_headers_type, extra_cell(call, HEADERS_COLUMN), &eddy_call_arena);
}

static void pad(out_column *column, size_t cells) {
    while (column->ends.len < cells * sizeof(uint32_t))
        end_cell(column);
}

// Returns the column, ready for the cell of the output that is about to be added.
static out_column *extra_for_output(eddy_call *call, int index) {
    if (index != PORT_COLUMN && !(call->opened->function->writes & 1u << index))
        misuse(call, "sets `%s`, which is not in its .writes", eddy_column_names[index]);
    pad(&call->out.extra[index], call->out.rows.len / sizeof(uint32_t));
    return &call->out.extra[index];
}

static void put_extra(eddy_call *call, int index, const void *cell, size_t len, eddy_bytes more) {
    out_column *column = extra_for_output(call, index);
    eddy_append(&column->data, cell, len);
    eddy_append(&column->data, more.data, more.len);
    end_cell(column);
}

static uint8_t find_port(eddy_call *call, const char *name, const eddy_type *type) {
    const eddy_port *ports = call->opened->function->outputs;
    for (uint8_t i = 0; i < EDDY_MAX_OUTPUTS && ports[i].name; i++)
        if (ports[i].type == type && (name ? strcmp(ports[i].name, name) == 0 : ports[i].name[0] == '\0'))
            return i;
    misuse(call, "has no output \"%s\" of type %s", name ? name : "", type->name);
}

void eddy_emit_(eddy_call *call, const eddy_type *type, const void *value, const eddy_route *route) {
    uint8_t port = find_port(call, route->port, type);
    if (port != 0)
        put_extra(call, PORT_COLUMN, &port, 1, (eddy_bytes){});
    if (route->key)
        put_extra(call, KEY_COLUMN, "\1", 1, *route->key);
    if (route->time)
        put_extra(call, TIME_COLUMN, route->time, sizeof *route->time, (eddy_bytes){});
    if (route->headers) {
        out_column *column = extra_for_output(call, HEADERS_COLUMN);
        eddy_encode(&eddy_headers_type, route->headers, &column->data);
        end_cell(column);
    }

    out_column *values = &call->out.values;
    if (!value)
        put_extra(call, TOMBSTONE_COLUMN, "\1", 1, (eddy_bytes){});
    else if (type->kind == EDDY_KIND_STRING)
        eddy_append(&values->data, ((const eddy_string *)value)->data, ((const eddy_string *)value)->len);
    else
        eddy_encode(type, value, &values->data);
    end_cell(values);
    EDDY_PUSH(&call->out.rows, uint32_t, call->row);
}

abi_outputs eddy_outputs(eddy_call *call) {
    static abi_named_column named[COLUMNS];
    abi_list rows = LIST_OF(call->out.rows, uint32_t);
    size_t used = 0;
    for (int i = 0; i < COLUMNS; i++) {
        out_column *column = &call->out.extra[i];
        if (column->ends.len > 0) {
            pad(column, rows.len);
            named[used++] = (abi_named_column){eddy_text(eddy_column_names[i]), finished(column)};
        }
    }
    abi_records records = {finished(&call->out.values), {used > 0, {named, used}}};
    return (abi_outputs){records, rows, LIST_OF(call->out.failures, abi_failure)};
}

void eddy_fire(eddy_call *call, bool fire) {
    call->fired = fire;
}

void eddy_fail(eddy_call *call, const char *format, ...) {
    if (call->failed)
        return;
    call->failed = true;
    va_list arguments;
    va_start(arguments, format);
    EDDY_PUSH(&call->out.failures, abi_failure, call->row, eddy_valid_text(eddy_vformat(format, arguments)));
    va_end(arguments);
}

static void change_timer(eddy_call *call, eddy_clock clock, eddy_timestamp at, bool cancel) {
    if (!call->opened->function->timer.run)
        misuse(call, "sets timers, so it needs a .timer handler");
    EDDY_PUSH(&call->out.timers, abi_timer, call->row, (uint8_t)clock, at, cancel);
}

void eddy_set_timer(eddy_call *call, eddy_clock clock, eddy_timestamp at) {
    change_timer(call, clock, at, false);
}

void eddy_cancel_timer(eddy_call *call, eddy_clock clock, eddy_timestamp at) {
    change_timer(call, clock, at, true);
}

void eddy_ask_(eddy_call *call, const eddy_request *request) {
    if (call->opened->function->role != EDDY_LOOKUP)
        misuse(call, "is not a lookup, so it cannot ask");
    eddy_header *headers = eddy_alloc(request->headers.len * sizeof *headers);
    for (size_t i = 0; i < request->headers.len; i++) {
        const eddy_header *header = &request->headers.items[i];
        headers[i] = (eddy_header){eddy_valid_text(header->name), eddy_valid_text(header->value)};
    }
    abi_option *arguments = eddy_alloc(request->argument_count * sizeof *arguments);
    for (size_t i = 0; i < request->argument_count; i++) {
        eddy_bytes copy = eddy_arena_copy(&eddy_call_arena, request->arguments[i]);
        arguments[i] = (abi_option){request->arguments[i].data != nullptr, {copy.data, copy.len}};
    }
    EDDY_PUSH(&call->out.requests, abi_request, .row = call->row,
              .method = eddy_valid_text(eddy_text(request->method ? request->method : "")),
              .path = eddy_valid_text(request->path), .headers = {headers, request->headers.len},
              .body = eddy_arena_copy(&eddy_call_arena, request->body),
              .arguments = {arguments, request->argument_count});
}

static const abi_reply *reply_of(eddy_call *call) {
    if (!call->reply)
        misuse(call, "has no reply here");
    return call->reply;
}

const void *eddy_reply_(eddy_call *call, const eddy_type *type) {
    expect_type(call, "reply", call->opened->function->reply_type, type);
    if (reply_of(call)->outcome != FOUND)
        return nullptr;
    void *value = eddy_alloc(type->size);
    if (!decode_record(type, call->reply->body, value))
        misuse(call, "got a reply that does not match its schema");
    return value;
}

int eddy_reply_status(eddy_call *call) {
    return reply_of(call)->status;
}

eddy_headers eddy_reply_headers(eddy_call *call) {
    return reply_of(call)->headers;
}

eddy_string eddy_failure_cause(eddy_call *call) {
    return reply_of(call)->outcome == FAILED ? call->reply->body : eddy_text("");
}
