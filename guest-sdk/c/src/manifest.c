// Writes the manifest of wit/README.md. An error in a function's declaration aborts here, which the host reports
// when it loads the plugin.

#include <inttypes.h>

#include "internal.h"

const char *const eddy_column_names[COLUMNS] = {"key", "time", "headers", "tombstone", "port", "now", "window"};

#define abort_declaration(...) eddy_abort_(nullptr, 0, __VA_ARGS__)

static void put(eddy_buffer *out, const char *text) {
    eddy_append(out, text, strlen(text));
}

static void put_string(eddy_buffer *out, eddy_string text) {
    put(out, "\"");
    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\')
            put(out, eddy_format("\\u%04x", byte).data);
        else
            eddy_append(out, &byte, 1);
    }
    put(out, "\"");
}

// Starts an item of an array or a member of an object, with a comma unless it is the first.
static void next(eddy_buffer *out, const char *text) {
    char last = out->data[out->len - 1];
    put(out, last == '[' || last == '{' ? "" : ",");
    put(out, text);
}

static void start_named(eddy_buffer *out, const char *name) {
    put(out, "{\"name\":");
    put_string(out, eddy_text(name));
}

static void put_default(eddy_buffer *out, const eddy_field *field) {
    const eddy_type *type = field->type;
    const void *value = field->initial;
    if (field->initial_type != type)
        abort_declaration("the default of `%s` must be of its type, %s", field->name, type->name);
#define NUMBER(T, format)                                                                                              \
    if (type == EDDY_TYPE(T))                                                                                          \
    return put(out, eddy_format("%" format, *(const T *)value).data)
    NUMBER(uint8_t, PRIu8);
    NUMBER(uint16_t, PRIu16);
    NUMBER(uint32_t, PRIu32);
    NUMBER(uint64_t, PRIu64);
    NUMBER(int8_t, PRId8);
    NUMBER(int16_t, PRId16);
    NUMBER(int32_t, PRId32);
    NUMBER(int64_t, PRId64);
    NUMBER(float, ".9g");
    NUMBER(double, ".17g");
    if (type == EDDY_TYPE(bool))
        put(out, *(const bool *)value ? "true" : "false");
    else if (type == EDDY_TYPE(eddy_string))
        put_string(out, *(const eddy_string *)value);
    else if (type == EDDY_TYPE(eddy_date))
        put_string(out, eddy_format_date(*(const eddy_date *)value));
    else if (type->kind == EDDY_KIND_DECIMAL)
        put_string(out, eddy_format_unscaled(*(const eddy_unscaled *)value, type->scale));
    else if (type->kind == EDDY_KIND_ENUM)
        put_string(out, eddy_text(type->fields[*(const int *)value].name));
    else
        abort_declaration("`%s` cannot have a default, which only numbers, bool, enums, dates and strings can",
                          field->name);
}

static void put_schema(eddy_buffer *out, const eddy_type *type) {
    switch (type->kind) {
    case EDDY_KIND_STRUCT:
    case EDDY_KIND_ENUM:
        put(out, type->kind == EDDY_KIND_STRUCT ? "{\"struct\":" : "{\"enum\":");
        start_named(out, type->name);
        next(out, type->kind == EDDY_KIND_STRUCT ? "\"fields\":[" : "\"variants\":[");
        for (const eddy_field *field = type->fields; field->name; field++) {
            next(out, "");
            start_named(out, field->rename ? field->rename : field->name);
            if (field->type) {
                next(out, "\"type\":");
                put_schema(out, field->type);
            }
            if (field->initial) {
                next(out, "\"default\":");
                put_default(out, field);
            }
            put(out, "}");
        }
        put(out, "]}}");
        break;
    case EDDY_KIND_OPTION:
    case EDDY_KIND_LIST:
        put(out, type->kind == EDDY_KIND_OPTION ? "{\"option\":" : "{\"list\":");
        put_schema(out, type->item);
        put(out, "}");
        break;
    case EDDY_KIND_MAP:
        put(out, "{\"map\":");
        put_schema(out, type->item->fields[1].type);
        put(out, "}");
        break;
    case EDDY_KIND_DECIMAL:
        put(out, eddy_format("{\"decimal\":{\"precision\":%d,\"scale\":%d}}", type->precision, type->scale).data);
        break;
    default:
        put_string(out, eddy_text(type->name));
    }
}

// These two add a member, unless there is no type.
static void put_typed_port(eddy_buffer *out, const char *member, const eddy_type *type) {
    if (type) {
        next(out, eddy_format("\"%s\":{\"encoding\":\"postcard\",\"schema\":", member).data);
        put_schema(out, type);
        put(out, "}");
    }
}

static void put_port(eddy_buffer *out, const char *member, const eddy_type *type) {
    if (type && eddy_plain_encoding(type))
        next(out, eddy_format("\"%s\":{\"encoding\":\"%s\"}", member, eddy_plain_encoding(type)).data);
    else
        put_typed_port(out, member, type);
}

static void put_columns(eddy_buffer *out, const char *member, unsigned columns) {
    next(out, eddy_format("\"%s\":[", member).data);
    for (int i = 0; i < COLUMNS; i++)
        if (columns & 1u << i)
            next(out, eddy_format("\"%s\"", eddy_column_names[i]).data);
    put(out, "]");
}

const eddy_type *eddy_get_state_type(const eddy_function *function) {
    static const eddy_field no_fields[] = {{}};
    static const eddy_type no_state = {.name = "NoState", .kind = EDDY_KIND_STRUCT, .fields = no_fields};
    return function->state ? function->state : &no_state;
}

static void check(const eddy_function *f) {
#define REQUIRE(condition, what)                                                                                       \
    if (!(condition))                                                                                                  \
    abort_declaration("the function `%s` needs %s", f->name, what)
    REQUIRE(f->record.run, "a .record handler");
    REQUIRE(!f->config || f->config->kind == EDDY_KIND_STRUCT, "a struct as its .config");
    REQUIRE(!f->collections[0] || f->role == EDDY_PROCESS, "the role EDDY_PROCESS, for its .collections");
    REQUIRE(f->state || f->collections[0] || (f->role != EDDY_PROCESS && f->role != EDDY_AGGREGATE), "a .state");
    REQUIRE(!f->timer.run || f->timer.type == EDDY_TYPE(eddy_timer), "a .timer handler that takes an eddy_timer");
    for (int i = 0; i < EDDY_MAX_CONTROLS && f->controls[i].name; i++) {
        REQUIRE(f->controls[i].handler.run, "a handler for each control");
        REQUIRE(f->shared || !f->controls[i].broadcast, "a .shared type, for its broadcast control");
    }
    for (int i = 0; i < EDDY_MAX_INPUTS && f->inputs[i].name; i++)
        REQUIRE(f->role == EDDY_PROCESS && f->inputs[i].handler.run,
                "the role EDDY_PROCESS and a handler, for each input");
    for (int i = 0; i < EDDY_MAX_OUTPUTS && f->outputs[i].name; i++)
        REQUIRE(f->outputs[i].type, "a type for each output");
    if (f->role == EDDY_LOOKUP) {
        REQUIRE(f->reply_type, "a .reply_type");
        REQUIRE(f->reply.type == f->record.type, "a .reply handler that takes its record");
        REQUIRE(!f->timeout.run || f->timeout.type == f->record.type, "a .timeout handler that takes its record");
        REQUIRE(!f->failure.run || f->failure.type == f->record.type, "a .failure handler that takes its record");
    }
    if (f->role == EDDY_AGGREGATE)
        REQUIRE(f->merge.type == f->state && f->finish.type == f->state, ".merge and .finish handlers for its state");
}

static void put_collection(eddy_buffer *out, const eddy_collection *collection) {
    next(out, "");
    start_named(out, collection->name);
    next(out, eddy_format("\"kind\":\"%s\"", !collection->key ? "list" : collection->value ? "map" : "set").data);
    if (collection->key) {
        next(out, "\"key\":");
        put_schema(out, collection->key);
    }
    put_typed_port(out, "value", collection->value);
    put(out, "}");
}

static void put_process(eddy_buffer *out, const eddy_function *f) {
    next(out, "\"collections\":[");
    for (int i = 0; i < EDDY_MAX_COLLECTIONS && f->collections[i]; i++)
        put_collection(out, f->collections[i]);
    put(out, "]");
    put_typed_port(out, "shared", f->shared);
    next(out, f->timer.run ? "\"timers\":true" : "\"timers\":false");
    next(out, "\"controls\":[");
    for (int i = 0; i < EDDY_MAX_CONTROLS && f->controls[i].name; i++) {
        next(out, "");
        start_named(out, f->controls[i].name);
        put_port(out, "port", f->controls[i].handler.type);
        next(out, f->controls[i].broadcast ? "\"broadcast\":true}" : "\"broadcast\":false}");
    }
    for (int i = 0; i < EDDY_MAX_INPUTS && f->inputs[i].name; i++) {
        next(out, "");
        start_named(out, f->inputs[i].name);
        put_port(out, "port", f->inputs[i].handler.type);
        next(out, "\"input\":true}");
    }
    put(out, "]");
}

static void put_function(eddy_buffer *out, const eddy_function *f) {
    static const char *const roles[] = {"convert", "trigger", "process", "lookup", "aggregate"};
    check(f);
    next(out, "");
    start_named(out, f->name);
    next(out, eddy_format("\"role\":\"%s\"", roles[f->role]).data);
    if (f->doc) {
        next(out, "\"doc\":");
        put_string(out, eddy_text(f->doc));
    }
    put_port(out, "input", f->record.type);
    put_typed_port(out, "config", f->config);
    if (f->keep_fields)
        next(out, "\"keep_fields\":true");
    put_columns(out, "reads", f->reads);
    put_columns(out, "writes", f->writes);
    if (f->role != EDDY_TRIGGER) {
        next(out, "\"outputs\":[");
        for (int i = 0; i < EDDY_MAX_OUTPUTS && f->outputs[i].name; i++) {
            next(out, "");
            start_named(out, f->outputs[i].name);
            put_port(out, "port", f->outputs[i].type);
            put(out, "}");
        }
        put(out, "]");
    }
    if (f->role == EDDY_PROCESS || f->role == EDDY_AGGREGATE)
        put_typed_port(out, "state", eddy_get_state_type(f));
    if (f->role == EDDY_PROCESS)
        put_process(out, f);
    if (f->role == EDDY_LOOKUP) {
        put_port(out, "reply", f->reply_type);
        next(out, "\"handles\":[");
        if (f->timeout.run)
            next(out, "\"timeout\"");
        if (f->failure.run)
            next(out, "\"failure\"");
        put(out, "]");
    }
    put(out, "}");
}

void eddy_describe(const eddy_function *functions, eddy_buffer *out) {
    put(out, "{\"functions\":[");
    for (const eddy_function *f = functions; f->name; f++)
        put_function(out, f);
    put(out, "]}");
}
