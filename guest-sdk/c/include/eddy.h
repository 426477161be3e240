// Write Eddy plugins as plain C23 functions. docs/plugins/c.md is the guide.
//
// Every handler is `void handler(eddy_call *call, const T *value)`, and runs once for each row. Whatever it is given,
// and whatever it gets from eddy_alloc and eddy_format, lasts until the end of the batch and needs no freeing.
// A state may point to such memory or to constants, but not to the handler's own variables.

#pragma once

#include "eddy_collections.h"
#include "eddy_data.h"

// Declaring functions

typedef enum { EDDY_CONVERT, EDDY_TRIGGER, EDDY_PROCESS, EDDY_LOOKUP, EDDY_AGGREGATE } eddy_role;

// For `reads` and `writes`.
enum { EDDY_KEY = 1, EDDY_TIME = 2, EDDY_HEADERS = 4, EDDY_TOMBSTONE = 8, EDDY_NOW = 32 };

enum { EDDY_MAX_OUTPUTS = 16, EDDY_MAX_CONTROLS = 16, EDDY_MAX_COLLECTIONS = 16, EDDY_MAX_INPUTS = 16 };

typedef struct {
    const eddy_type *type;
    void (*run)(eddy_call *, const void *);
} eddy_handler;

// Compiles only if `function` takes a `const T *`.
#define EDDY_HANDLER(T, function)                                                                                      \
    {EDDY_TYPE(T),                                                                                                     \
     _Generic((function), void (*)(eddy_call *, const T *): (void (*)(eddy_call *, const void *))function)}

typedef struct {
    // "" is the node's own output.
    const char *name;
    const eddy_type *type;
} eddy_port;

typedef struct {
    const char *name;
    eddy_handler handler;
    // The handler updates the shared state, which it gets from eddy_state.
    bool broadcast;
} eddy_control;

typedef struct {
    const char *name;
    eddy_handler handler;
} eddy_input;

// As a whole record, eddy_string is text, eddy_bytes is bytes and eddy_json is JSON. Other types are typed ports.
typedef struct {
    const char *name;
    eddy_role role;
    const char *doc;
    // Takes each record. In a lookup it starts the request, and in an aggregate it adds.
    // With EDDY_TOMBSTONE in `reads`, every handler gets NULL for a tombstone.
    eddy_handler record;
    eddy_port outputs[EDDY_MAX_OUTPUTS];
    // A struct.
    const eddy_type *config;
    unsigned reads, writes;
    // A process's state, a lookup's memo, or an aggregate's accumulator.
    const eddy_type *state;

    // Process.
    eddy_control controls[EDDY_MAX_CONTROLS];
    const eddy_type *shared;
    // Takes an eddy_timer.
    eddy_handler timer;

    // Lookup. These take the record that asked. The last two are optional.
    const eddy_type *reply_type;
    eddy_handler reply, timeout, failure;

    // Aggregate. merge takes the later accumulator, and finish the final one.
    eddy_handler merge, finish;

    // Process: its maps, sets and lists. With any, `state` is optional.
    const eddy_collection *collections[EDDY_MAX_COLLECTIONS];
    // Process: further inputs, each with its own type of record.
    eddy_input inputs[EDDY_MAX_INPUTS];

    // Convert, process and lookup: the host merges each output that is a struct into its input record.
    bool keep_fields;
} eddy_function;

// Lists the plugin's functions, once.
#define EDDY_PLUGIN(...) const eddy_function eddy_functions[] = {__VA_ARGS__ __VA_OPT__(, ){}}

// Reading

typedef struct {
    eddy_string name;
    eddy_bytes value;
} eddy_header;

typedef struct {
    const eddy_header *items;
    size_t len;
} eddy_headers;

#define eddy_config(call, T) ((const T *)eddy_config_(call, EDDY_TYPE(T)))
#define eddy_state(call, T) ((T *)eddy_state_(call, EDDY_TYPE(T)))
#define eddy_shared(call, T) ((const T *)eddy_shared_(call, EDDY_TYPE(T)))

// Each of these needs its column in `reads`, except in `finish`.
eddy_string eddy_key(eddy_call *call);
// False if the record has no event time.
bool eddy_time(eddy_call *call, eddy_timestamp *time);
eddy_headers eddy_record_headers(eddy_call *call);
// The wall clock, in a process.
eddy_timestamp eddy_now(eddy_call *call);
// In `finish`. False if the window has no bounds in time.
bool eddy_window(eddy_call *call, eddy_timestamp *start, eddy_timestamp *end);

// The last value with this name, or NULL.
const eddy_bytes *eddy_find_header(eddy_headers headers, const char *name);
// A copy in which the name has only this value, placed last.
eddy_headers eddy_with_header(eddy_headers headers, const char *name, eddy_bytes value);

// Answering

typedef struct {
    // The node's own output, unless given.
    const char *port;
    // Inherited, unless given. Each needs its column in `writes`.
    const eddy_string *key;
    const eddy_timestamp *time;
    const eddy_headers *headers;
} eddy_route;

// Gives a record: eddy_emit(call, Row, &row), then any fields of eddy_route, such as `.key = &id`.
// NULL is a tombstone, and needs EDDY_TOMBSTONE in `writes`.
#define eddy_emit(call, T, ...) EDDY_EMIT_(call, T, __VA_ARGS__, )
#define EDDY_EMIT_(call, T, value, ...) eddy_emit_(call, EDDY_TYPE(T), (const T *){value}, &(eddy_route){__VA_ARGS__})

// A trigger's answer, which is no until this is called.
void eddy_fire(eddy_call *call, bool fire);

// Fails this row, which goes to the node's `errors` port. The handler should then return.
[[gnu::format(printf, 2, 3)]] void eddy_fail(eddy_call *call, const char *format, ...);

// Traps, with a message that names this line. So does a failed assert.
#define eddy_abort(...) eddy_abort_(__FILE_NAME__, __LINE__, __VA_ARGS__)

typedef enum { EDDY_DEBUG, EDDY_INFO, EDDY_WARN, EDDY_ERROR } eddy_level;

[[gnu::format(printf, 2, 3)]] void eddy_log(eddy_level level, const char *format, ...);

// Timers

// An event-time timer fires when the watermark passes it, and a wall-clock timer when the host's clock does.
typedef enum { EDDY_EVENT_CLOCK = 1, EDDY_WALL_CLOCK = 2 } eddy_clock;

// A key has at most one timer for each clock and time.
typedef struct {
    eddy_clock clock;
    eddy_timestamp at;
} eddy_timer;

void eddy_set_timer(eddy_call *call, eddy_clock clock, eddy_timestamp at);
void eddy_cancel_timer(eddy_call *call, eddy_clock clock, eddy_timestamp at);

// Lookups

// The address, the SQL text and the credentials are in the job.
typedef struct {
    // The HTTP method or the Redis command.
    const char *method;
    // The path and query, under the job's URL. Pass a record's data through eddy_escape.
    eddy_string path;
    eddy_headers headers;
    eddy_bytes body;
    // The Redis command's arguments, or the statement's parameters. One whose `data` is NULL is SQL's NULL.
    const eddy_bytes *arguments;
    size_t argument_count;
} eddy_request;

// Makes a request, which is copied: eddy_ask(call, .method = "GET", .path = path).
#define eddy_ask(call, ...) eddy_ask_(call, &(eddy_request){__VA_ARGS__})

// In `reply`: the answer, or NULL if the service has none.
#define eddy_reply(call, T) ((const T *)eddy_reply_(call, EDDY_TYPE(T)))
// The HTTP status, or 0.
int eddy_reply_status(eddy_call *call);
eddy_headers eddy_reply_headers(eddy_call *call);
// In `failure`.
eddy_string eddy_failure_cause(eddy_call *call);

// Memory and text

// Zeroed.
void *eddy_alloc(size_t size);
[[gnu::format(printf, 1, 2)]] eddy_string eddy_format(const char *format, ...);
// Views a C string.
eddy_string eddy_text(const char *text);
bool eddy_equals(eddy_string text, const char *other);
// Percent-encodes one segment of a path, or one name or value of a query.
eddy_string eddy_escape(eddy_string text);

// Decimals and dates

// Formats a value of a type that EDDY_DECIMAL declared, as in "-12.50".
#define eddy_format_decimal(T, value) eddy_format_unscaled(value, EDDY_TYPE(T)->scale)
eddy_string eddy_format_unscaled(eddy_unscaled value, uint8_t scale);
// Rounds half away from zero. The divisor must not be 0.
eddy_unscaled eddy_divide_rounded(eddy_unscaled dividend, eddy_unscaled divisor);

// The month and the day start at 1. Like mktime, it normalizes them, so October 32 is November 1.
eddy_date eddy_make_date(int year, int month, int day);
void eddy_split_date(eddy_date date, int *year, int *month, int *day);
eddy_string eddy_format_date(eddy_date date);

// The rest serves the macros above.

extern const eddy_function eddy_functions[];
extern const eddy_type eddy_type_eddy_timer;
const void *eddy_config_(eddy_call *call, const eddy_type *type);
void *eddy_state_(eddy_call *call, const eddy_type *type);
const void *eddy_shared_(eddy_call *call, const eddy_type *type);
const void *eddy_reply_(eddy_call *call, const eddy_type *type);
void eddy_emit_(eddy_call *call, const eddy_type *type, const void *value, const eddy_route *route);
void eddy_ask_(eddy_call *call, const eddy_request *request);
[[noreturn, gnu::format(printf, 3, 4)]] void eddy_abort_(const char *file, int line, const char *format, ...);
