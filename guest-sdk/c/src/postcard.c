// Reads and writes values in postcard, by their types' descriptions. Wasm is little-endian, as postcard is.

#include "internal.h"

#define SCALAR(T, schema, type_kind)                                                                                   \
    const eddy_type eddy_type_##T = {.name = schema, .kind = type_kind, .size = sizeof(T)}

SCALAR(bool, "bool", EDDY_KIND_FIXED);
SCALAR(uint8_t, "u8", EDDY_KIND_FIXED);
SCALAR(int8_t, "i8", EDDY_KIND_FIXED);
SCALAR(float, "f32", EDDY_KIND_FIXED);
SCALAR(double, "f64", EDDY_KIND_FIXED);
SCALAR(uint16_t, "u16", EDDY_KIND_UNSIGNED);
SCALAR(uint32_t, "u32", EDDY_KIND_UNSIGNED);
SCALAR(uint64_t, "u64", EDDY_KIND_UNSIGNED);
SCALAR(int16_t, "i16", EDDY_KIND_SIGNED);
SCALAR(int32_t, "i32", EDDY_KIND_SIGNED);
SCALAR(int64_t, "i64", EDDY_KIND_SIGNED);
SCALAR(eddy_timestamp, "timestamp", EDDY_KIND_SIGNED);
SCALAR(eddy_date, "date", EDDY_KIND_SIGNED);
SCALAR(eddy_string, "string", EDDY_KIND_STRING);
SCALAR(eddy_bytes, "bytes", EDDY_KIND_STRING);
SCALAR(eddy_json, "json", EDDY_KIND_STRING);

EDDY_STRUCT(eddy_header_cell, (eddy_string, name), (eddy_bytes, value));
const eddy_type eddy_headers_type = {
    .name = "headers", .kind = EDDY_KIND_LIST, .size = sizeof(eddy_headers), .item = EDDY_TYPE(eddy_header_cell)};

enum { MAX_DECIMAL_BYTES = 19 };

// The shape of every list and map.
typedef struct {
    char *items;
    size_t len;
} sequence;

const char *eddy_plain_encoding(const eddy_type *type) {
    if (type->kind != EDDY_KIND_STRING)
        return nullptr;
    return type == EDDY_TYPE(eddy_string) ? "text" : type->name;
}

static inline const char *take(eddy_string *in, uint64_t len) {
    if (len > in->len)
        return nullptr;
    *in = (eddy_string){in->data + len, in->len - (size_t)len};
    return in->data - len;
}

static inline bool take_number(eddy_string *in, uint64_t *number) {
    *number = 0;
    for (size_t i = 0; i < in->len && i < 10; i++) {
        *number |= (uint64_t)(in->data[i] & 0x7f) << 7 * i;
        if (!(in->data[i] & 0x80))
            return take(in, i + 1);
    }
    return false;
}

static bool decode_compound(const eddy_type *type, eddy_string *in, char *value, eddy_arena *arena);

[[gnu::always_inline]] static inline bool decode(const eddy_type *type, eddy_string *in, char *value,
                                                 eddy_arena *arena) {
    uint64_t number;
    const char *bytes;
    switch (type->kind) {
    case EDDY_KIND_FIXED:
        if ((bytes = take(in, type->size)))
            copy_scalar(value, bytes, type->size);
        return bytes;
    case EDDY_KIND_UNSIGNED:
    case EDDY_KIND_SIGNED:
    case EDDY_KIND_ENUM:
        if (!take_number(in, &number))
            return false;
        if (type->kind == EDDY_KIND_SIGNED)
            number = number >> 1 ^ -(number & 1);
        copy_scalar(value, &number, type->size);
        return true;
    case EDDY_KIND_STRING:
        if (!take_number(in, &number) || !(bytes = take(in, number)))
            return false;
        *(eddy_string *)value = (eddy_string){bytes, (size_t)number};
        return true;
    default:
        return decode_compound(type, in, value, arena);
    }
}

static bool decode_decimal(eddy_string *in, char *value) {
    unsigned __int128 zigzag = 0;
    for (size_t i = 0; i < in->len && i < MAX_DECIMAL_BYTES; i++) {
        zigzag |= (unsigned __int128)(in->data[i] & 0x7f) << 7 * i;
        if (!(in->data[i] & 0x80)) {
            memcpy(value, &(unsigned __int128){zigzag >> 1 ^ -(zigzag & 1)}, sizeof zigzag);
            return take(in, i + 1);
        }
    }
    return false;
}

static bool decode_compound(const eddy_type *type, eddy_string *in, char *value, eddy_arena *arena) {
    if (type->kind == EDDY_KIND_STRUCT) {
        for (const eddy_field *field = type->fields; field->name; field++)
            if (!decode(field->type, in, value + field->offset, arena))
                return false;
        return true;
    }
    if (type->kind == EDDY_KIND_DECIMAL)
        return decode_decimal(in, value);
    uint64_t count;
    const eddy_type *item = type->item;
    if (!take_number(in, &count))
        return false;
    if (type->kind == EDDY_KIND_OPTION) {
        memset(value, 0, item->size);
        value[item->size] = count != 0;
        return count == 0 || eddy_decode(item, in, value, arena);
    }
    if (item->size > 0 && (count > in->len || count > SIZE_MAX / item->size))
        return false;
    sequence list = {eddy_arena_take(arena, (size_t)count * item->size), (size_t)count};
    memcpy(value, &list, sizeof list);
    for (size_t i = 0; i < list.len; i++)
        if (!eddy_decode(item, in, list.items + i * item->size, arena))
            return false;
    return true;
}

bool eddy_decode(const eddy_type *type, eddy_string *in, void *value, eddy_arena *arena) {
    return decode(type, in, value, arena);
}

static inline void put_number(eddy_buffer *out, uint64_t number) {
    char *next = eddy_extend(out, 10);
    for (; number >= 0x80; number >>= 7)
        *next++ = (char)(number | 0x80);
    *next++ = (char)number;
    out->len = (size_t)(next - out->data);
}

static void encode_compound(const eddy_type *type, const char *value, eddy_buffer *out);

[[gnu::always_inline]] static inline void encode(const eddy_type *type, const char *value, eddy_buffer *out) {
    uint64_t number = 0;
    switch (type->kind) {
    case EDDY_KIND_FIXED:
        copy_scalar(eddy_extend(out, type->size), value, type->size);
        break;
    case EDDY_KIND_UNSIGNED:
    case EDDY_KIND_ENUM:
        copy_scalar(&number, value, type->size);
        put_number(out, number);
        break;
    case EDDY_KIND_SIGNED:
        copy_scalar(&number, value, type->size);
        size_t spare = 64 - 8 * type->size;
        int64_t extended = (int64_t)(number << spare) >> spare;
        put_number(out, (uint64_t)extended << 1 ^ (uint64_t)(extended >> 63));
        break;
    case EDDY_KIND_STRING:
        const eddy_string *text = (const eddy_string *)value;
        put_number(out, text->len);
        eddy_append(out, text->data, text->len);
        break;
    default:
        encode_compound(type, value, out);
    }
}

// The host checks the precision.
static void encode_decimal(const char *value, eddy_buffer *out) {
    eddy_unscaled unscaled;
    memcpy(&unscaled, value, sizeof unscaled);
    unsigned __int128 zigzag = (unsigned __int128)unscaled << 1 ^ (unsigned __int128)(unscaled >> 127);
    for (; zigzag >= 0x80; zigzag >>= 7)
        EDDY_PUSH(out, char, (char)(zigzag | 0x80));
    EDDY_PUSH(out, char, (char)zigzag);
}

static void encode_compound(const eddy_type *type, const char *value, eddy_buffer *out) {
    const eddy_type *item = type->item;
    if (type->kind == EDDY_KIND_STRUCT) {
        for (const eddy_field *field = type->fields; field->name; field++)
            encode(field->type, value + field->offset, out);
    } else if (type->kind == EDDY_KIND_DECIMAL) {
        encode_decimal(value, out);
    } else if (type->kind == EDDY_KIND_OPTION) {
        put_number(out, value[item->size] != 0);
        if (value[item->size])
            eddy_encode(item, value, out);
    } else {
        sequence list;
        memcpy(&list, value, sizeof list);
        put_number(out, list.len);
        for (size_t i = 0; i < list.len; i++)
            eddy_encode(item, list.items + i * item->size, out);
    }
}

void eddy_encode(const eddy_type *type, const void *value, eddy_buffer *out) {
    encode(type, value, out);
}

void eddy_initialise(const eddy_type *type, void *value) {
    memset(value, 0, type->size);
    if (type->kind != EDDY_KIND_STRUCT)
        return;
    for (const eddy_field *field = type->fields; field->name; field++) {
        if (field->initial)
            memcpy((char *)value + field->offset, field->initial, field->type->size);
        else
            eddy_initialise(field->type, (char *)value + field->offset);
    }
}
