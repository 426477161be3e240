// The functions of wit/plugin.wit, with their arguments flattened as the canonical ABI has them: a list is its
// address and length, and an option is a flag and then its value. Each returns the address of its result.

#include "call.h"

#define EXPORT(interface, function) __attribute__((export_name("eddy:plugin/" interface "@1.0.0#" function)))

#define COLUMN_PARAMETERS(c) const char *c##_data, size_t c##_size, const uint32_t *c##_ends, size_t c##_len
#define COLUMN(c) ((abi_column){{c##_data, c##_size}, c##_ends, c##_len})
#define RECORDS_PARAMETERS COLUMN_PARAMETERS(values), bool has_extra, const void *extra, size_t extra_len
#define RECORDS (&(abi_records){COLUMN(values), {has_extra, {extra, extra_len}}})

// Ends the call with a result of type T.
#define RETURN(T, ...)                                                                                                 \
    static T result;                                                                                                   \
    result = (T){__VA_ARGS__};                                                                                         \
    eddy_end();                                                                                                        \
    return &result

typedef struct {
    abi_outputs outputs;
} outputs_result;

typedef struct {
    abi_list first, failures;
} list_result;

typedef struct {
    abi_column accumulators;
    abi_list failures;
} folded_result;

static eddy_buffer opened_functions;

static opened_function *opened(uint32_t handle) {
    return (opened_function *)opened_functions.data + handle;
}

static abi_list failures(const eddy_call *call) {
    return LIST_OF(call->out.failures, abi_failure);
}

static void load_state(eddy_call *call, const eddy_type *type, eddy_bytes cell) {
    call->state_type = type;
    call->state = eddy_load(type, cell, &eddy_call_arena);
}

EXPORT("functions", "describe") void *eddy_export_describe(void) {
    static eddy_buffer manifest;
    manifest.len = 0;
    eddy_describe(eddy_functions, &manifest);
    RETURN(eddy_string, manifest.data, manifest.len);
}

// A value that outlasts the call, and so has an arena of its own.
static void *keep(const eddy_type *type, eddy_bytes cell, eddy_arena *arena) {
    eddy_arena_release(arena);
    return type ? eddy_load(type, eddy_arena_copy(arena, cell), arena) : nullptr;
}

static void list_handlers(opened_function *function) {
    const eddy_function *f = function->function;
    size_t count = 0;
    for (int i = 0; i < EDDY_MAX_CONTROLS && f->controls[i].name; i++)
        function->handlers[count++] = &f->controls[i].handler;
    for (int i = 0; i < EDDY_MAX_INPUTS && f->inputs[i].name; i++)
        function->handlers[count++] = &f->inputs[i].handler;
    function->max_input_size = f->record.type->size;
    for (size_t i = 0; i < count; i++)
        if (function->handlers[i]->type->size > function->max_input_size)
            function->max_input_size = function->handlers[i]->type->size;
}

EXPORT("functions", "open") void *eddy_export_open(const char *name, size_t name_len, const char *config, size_t len) {
    typedef struct {
        bool failed;
        union {
            uint32_t handle;
            eddy_string message;
        };
    } open_result;

    const eddy_function *f = eddy_functions;
    while (f->name && !eddy_equals((eddy_string){name, name_len}, f->name))
        f++;
    if (!f->name) {
        RETURN(open_result, .failed = true, .message = eddy_format("there is no function `%.*s`", (int)name_len, name));
    }
    opened_function function = {.function = f};
    list_handlers(&function);
    function.config = keep(f->config, (eddy_bytes){config, len}, &function.config_arena);
    function.shared = keep(f->shared, (eddy_bytes){}, &function.shared_arena);
    if (f->state)
        eddy_encode(f->state, eddy_load(f->state, (eddy_bytes){}, &eddy_call_arena), &function.initial_state);
    eddy_append(&opened_functions, &function, sizeof function);
    RETURN(open_result, .handle = opened_functions.len / sizeof function - 1);
}

EXPORT("convert", "run") void *eddy_export_convert(uint32_t handle, RECORDS_PARAMETERS) {
    eddy_call *call = eddy_begin(opened(handle), RECORDS);
    for (size_t row = 0; row < values_len; row++) {
        select_row(call, row);
        eddy_handle(call, &call->opened->function->record);
    }
    RETURN(outputs_result, eddy_outputs(call));
}

EXPORT("trigger", "test") void *eddy_export_trigger(uint32_t handle, RECORDS_PARAMETERS) {
    eddy_call *call = eddy_begin(opened(handle), RECORDS);
    for (size_t row = 0; row < values_len; row++) {
        select_row(call, row);
        if (eddy_handle(call, &call->opened->function->record) && call->fired)
            EDDY_PUSH(&call->out.fired, uint32_t, call->row);
    }
    RETURN(list_result, LIST_OF(call->out.fired, uint32_t), failures(call));
}

// Process

// A row's kind. Timers' kinds are their clocks.
enum { RECORD_KIND = 0, FIRST_CONTROL_KIND = 3, REPORT_BIT = 0x80 };

typedef struct {
    // Loaded at the key's first row.
    void *state;
    // One more than the index of the key's last report in this call, or 0.
    size_t report;
} key_slot;

static bool same(eddy_bytes a, eddy_bytes b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

// Adds the state unless the host already has it: as the key's last report, or else as `known`.
// The default goes as an empty cell.
static void report(eddy_call *call, key_slot *slot, eddy_bytes known) {
    out_column *states = &call->out.states;
    size_t start = states->data.len;
    eddy_encode(call->state_type, slot->state, &states->data);
    eddy_bytes encoded = {states->data.data + start, states->data.len - start};
    eddy_bytes initial = {call->opened->initial_state.data, call->opened->initial_state.len};
    if (slot->report > 0) {
        abi_column reports = finished(states);
        known = cell_of(&reports, slot->report - 1);
    }
    bool unchanged = same(encoded, known.len > 0 ? known : initial);
    if (unchanged || same(encoded, initial))
        states->data.len = start;
    if (!unchanged) {
        end_cell(states);
        EDDY_PUSH(&call->out.state_rows, uint32_t, call->row);
        slot->report = states->ends.len / sizeof(uint32_t);
    }
}

static bool handle_event(eddy_call *call, uint8_t kind) {
    const eddy_function *f = call->opened->function;
    if (kind == RECORD_KIND)
        return eddy_handle(call, &f->record);
    if (kind >= FIRST_CONTROL_KIND)
        return eddy_handle(call, call->opened->handlers[kind - FIRST_CONTROL_KIND]);
    eddy_timer timer = {.clock = kind};
    memcpy(&timer.at, cell_of(&call->values, call->row).data, sizeof timer.at);
    f->timer.run(call, &timer);
    return !call->failed;
}

// With a `chain`, it returns false at the first row that fails.
[[gnu::always_inline]] static inline bool run_events(eddy_call *call, const abi_events *events, chained_loop *chain) {
    call->state_type = eddy_get_state_type(call->opened->function);
    key_slot *keys = eddy_alloc(events->states.len * sizeof *keys);
    for (size_t row = 0; row < events->kind_count; row++) {
        select_row(call, row);
        key_slot *slot = &keys[events->slots[row]];
        eddy_bytes stored = cell_of(&events->states, events->slots[row]);
        if (!slot->state)
            slot->state = eddy_load(call->state_type, stored, &eddy_call_arena);
        call->state = slot->state;
        size_t timers = call->out.timers.len;
        bool succeeded = handle_event(call, events->kinds[row] & ~REPORT_BIT);
        if (chain && !(succeeded && eddy_feed_back(chain, call)))
            return false;
        if (!succeeded)
            call->out.timers.len = timers;
        else if (events->kinds[row] & REPORT_BIT)
            report(call, slot, stored);
    }
    return true;
}

static abi_changes get_changes(eddy_call *call) {
    return (abi_changes){eddy_outputs(call), finished(&call->out.states), LIST_OF(call->out.state_rows, uint32_t),
                         LIST_OF(call->out.timers, abi_timer)};
}

EXPORT("process", "run")
void *eddy_export_process(uint32_t handle, RECORDS_PARAMETERS, const uint8_t *kinds, size_t kind_count,
                          const uint32_t *slots, size_t slot_count, COLUMN_PARAMETERS(states)) {
    typedef struct {
        abi_changes changes;
    } changes_result;

    abi_events events = {*RECORDS, kinds, kind_count, slots, slot_count, COLUMN(states)};
    eddy_call *call = eddy_begin(opened(handle), &events.records);
    run_events(call, &events, nullptr);
    RETURN(changes_result, get_changes(call));
}

// These are too many to be flattened, so the host passes their address.
typedef struct {
    abi_feedback_loop loop;
    abi_events events;
} chain_arguments;

EXPORT("chain", "run") void *eddy_export_chain(const chain_arguments *arguments) {
    typedef struct {
        bool some;
        abi_changes changes;
        uint32_t control_count;
    } chain_result;

    static eddy_call trigger, convert;
    const abi_feedback_loop *loop = &arguments->loop;
    const abi_records *records = &arguments->events.records;
    eddy_call *call = eddy_begin(opened(loop->process), records);
    chained_loop chain = {
        .trigger = loop->trigger.some ? eddy_reset_call(&trigger, opened(loop->trigger.handle), records) : nullptr,
        .convert = loop->convert.some ? eddy_reset_call(&convert, opened(loop->convert.handle), records) : nullptr,
        .handler = &call->opened->function->controls[loop->handler].handler,
        .controls = &convert.out.values,
        .max_controls = loop->max_controls,
    };
    bool succeeded = run_events(call, &arguments->events, &chain);
    RETURN(chain_result, succeeded, get_changes(call), chain.control_count);
}

EXPORT("process", "broadcast")
void *eddy_export_broadcast(uint32_t handle, uint32_t handler, const char *shared, size_t len, RECORDS_PARAMETERS) {
    eddy_call *call = eddy_begin(opened(handle), RECORDS);
    const eddy_function *f = call->opened->function;
    load_state(call, f->shared, (eddy_bytes){shared, len});
    for (size_t row = 0; row < values_len; row++) {
        select_row(call, row);
        eddy_handle(call, &f->controls[handler].handler);
    }
    eddy_encode(f->shared, call->state, &call->out.states.data);
    RETURN(list_result, LIST_OF(call->out.states.data, char), failures(call));
}

EXPORT("process", "set-shared") void eddy_export_set_shared(uint32_t handle, const char *shared, size_t len) {
    opened_function *function = opened(handle);
    function->shared = keep(function->function->shared, (eddy_bytes){shared, len}, &function->shared_arena);
    eddy_end();
}

// Lookup

static void step_lookup(eddy_call *call) {
    const eddy_function *f = call->opened->function;
    const abi_reply *reply = call->reply;
    const eddy_handler *handlers[] = {
        [FOUND] = &f->reply, [MISSING] = &f->reply, [TIMED_OUT] = &f->timeout, [FAILED] = &f->failure};
    if (f->state)
        load_state(call, f->state, reply ? reply->memo : (eddy_bytes){});

    eddy_buffer *requests = &call->out.requests;
    size_t outputs_before = call->out.rows.len, requests_before = requests->len;
    eddy_handle(call, reply ? handlers[reply->outcome] : &f->record);
    size_t asked = (requests->len - requests_before) / sizeof(abi_request);
    if (asked > 1 || (asked == 1 && call->out.rows.len > outputs_before))
        eddy_fail(call, "a lookup handler gives either records or one request");
    if (call->failed) {
        requests->len = requests_before;
    } else if (asked == 1 && f->state) {
        eddy_buffer *memo = &call->out.states.data;
        memo->len = 0;
        eddy_encode(f->state, call->state, memo);
        abi_request *request = (abi_request *)(requests->data + requests_before);
        request->memo = eddy_arena_copy(&eddy_call_arena, (eddy_bytes){memo->data, memo->len});
    }
}

// With no replies it starts the rows, and otherwise it resumes them.
static void *run_lookup(uint32_t handle, const abi_records *records, const abi_reply *replies) {
    typedef struct {
        abi_outputs outputs;
        abi_list requests;
    } actions;

    eddy_call *call = eddy_begin(opened(handle), records);
    for (size_t row = 0; row < records->values.len; row++) {
        select_row(call, row);
        call->reply = replies ? &replies[row] : nullptr;
        step_lookup(call);
    }
    RETURN(actions, eddy_outputs(call), LIST_OF(call->out.requests, abi_request));
}

EXPORT("lookup", "start") void *eddy_export_start(uint32_t handle, RECORDS_PARAMETERS) {
    return run_lookup(handle, RECORDS, nullptr);
}

EXPORT("lookup", "resume")
void *eddy_export_resume(uint32_t handle, RECORDS_PARAMETERS, const abi_reply *replies, size_t) {
    return run_lookup(handle, RECORDS, replies);
}

// Aggregate

static void give_accumulator(eddy_call *call, const void *accumulator) {
    eddy_encode(call->opened->function->state, accumulator, &call->out.states.data);
    end_cell(&call->out.states);
}

EXPORT("aggregate", "add")
void *eddy_export_add(uint32_t handle, RECORDS_PARAMETERS, const uint32_t *slots, size_t, COLUMN_PARAMETERS(stored)) {
    eddy_call *call = eddy_begin(opened(handle), RECORDS);
    call->state_type = call->opened->function->state;
    void **accumulators = eddy_alloc(stored_len * sizeof *accumulators);
    for (size_t i = 0; i < stored_len; i++)
        accumulators[i] = eddy_load(call->state_type, cell_of(&COLUMN(stored), i), &eddy_call_arena);
    for (size_t row = 0; row < values_len; row++) {
        select_row(call, row);
        call->state = accumulators[slots[row]];
        eddy_handle(call, &call->opened->function->record);
    }
    for (size_t i = 0; i < stored_len; i++)
        give_accumulator(call, accumulators[i]);
    RETURN(folded_result, finished(&call->out.states), failures(call));
}

EXPORT("aggregate", "merge")
void *eddy_export_merge(uint32_t handle, COLUMN_PARAMETERS(earlier), COLUMN_PARAMETERS(later)) {
    eddy_call *call = eddy_begin(opened(handle), &(abi_records){});
    const eddy_function *f = call->opened->function;
    call->readable = 0;
    for (size_t pair = 0; pair < earlier_len; pair++) {
        select_row(call, pair);
        load_state(call, f->state, cell_of(&COLUMN(earlier), pair));
        f->merge.run(call, eddy_load(f->state, cell_of(&COLUMN(later), pair), &eddy_call_arena));
        give_accumulator(call, call->state);
    }
    RETURN(folded_result, finished(&call->out.states), failures(call));
}

EXPORT("aggregate", "finish") void *eddy_export_finish(uint32_t handle, RECORDS_PARAMETERS) {
    eddy_call *call = eddy_begin(opened(handle), RECORDS);
    const eddy_function *f = call->opened->function;
    call->readable = 1u << KEY_COLUMN | 1u << WINDOW_COLUMN;
    for (size_t row = 0; row < values_len; row++) {
        select_row(call, row);
        f->finish.run(call, eddy_load(f->state, cell_of(&call->values, row), &eddy_call_arena));
    }
    RETURN(outputs_result, eddy_outputs(call));
}
