// Declares a C type and its schema together. Included by eddy.h.
//
//     EDDY_LIST(Tags, eddy_string);
//     EDDY_STRUCT(Reading, (eddy_string, id), (double, value, EDDY_DEFAULT(double, 1.0)), (Tags, tags));
//
// A type is named by one word: bool, int8_t to uint64_t, float, double, eddy_string, eddy_bytes, eddy_json,
// eddy_timestamp, eddy_date, or one that these macros declared.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Not terminated by a zero. Print one with printf("%.*s", EDDY_PRINT(text)).
typedef struct {
    const char *data;
    size_t len;
} eddy_string;

// Binary data, which is base64 in JSON.
typedef eddy_string eddy_bytes;
// The text of one JSON value.
typedef eddy_string eddy_json;
// Unix microseconds, which are an RFC 3339 string in JSON.
typedef int64_t eddy_timestamp;
// Days from 1970-01-01, which are a string such as "2024-05-31" in JSON.
typedef int32_t eddy_date;
// A decimal times 10 to the power of its scale.
typedef __int128 eddy_unscaled;

#define EDDY_PRINT(text) (int)(text).len, (text).data

// Fields are (type, name), then optionally EDDY_DEFAULT or EDDY_DEFAULT_TEXT, and EDDY_RENAME.
#define EDDY_STRUCT(T, ...)                                                                                            \
    typedef struct {                                                                                                   \
        EDDY_EACH_(EDDY_MEMBER_, T, __VA_ARGS__)                                                                       \
    } T;                                                                                                               \
    EDDY_DESCRIBE_(T, EDDY_KIND_STRUCT, .fields = (const eddy_field[]){EDDY_EACH_(EDDY_FIELD_, T, __VA_ARGS__){}})

// Stands in when the field is missing, and is where a state starts. For numbers, bool, enums, decimals and dates.
#define EDDY_DEFAULT(T, value) .initial = &(const T){value}, .initial_type = EDDY_TYPE(T)
#define EDDY_DEFAULT_TEXT(text)                                                                                        \
    .initial = &(const eddy_string){text, sizeof(text) - 1}, .initial_type = EDDY_TYPE(eddy_string)
// The field's name outside the plugin.
#define EDDY_RENAME(text) .rename = text

// Declares the constants T_first, T_second and so on. Outside the plugin they are "first", "second".
#define EDDY_ENUM(T, ...)                                                                                              \
    typedef enum { EDDY_EACH_(EDDY_CONSTANT_, T, __VA_ARGS__) } T;                                                     \
    EDDY_DESCRIBE_(T, EDDY_KIND_ENUM, .fields = (const eddy_field[]){EDDY_EACH_(EDDY_VARIANT_, T, __VA_ARGS__){}})

// An exact number of up to `digit_count` digits, of which `fraction_digit_count` follow the point. T is its unscaled
// integer, so after EDDY_DECIMAL(Money, 12, 2) the value 1250 is 12.50. A value that overflows T fails its row.
#define EDDY_DECIMAL(T, digit_count, fraction_digit_count)                                                             \
    typedef eddy_unscaled T;                                                                                           \
    EDDY_DESCRIBE_(T, EDDY_KIND_DECIMAL, .precision = digit_count, .scale = fraction_digit_count)

#define EDDY_OPTION(T, Item)                                                                                           \
    typedef struct {                                                                                                   \
        Item value;                                                                                                    \
        bool some;                                                                                                     \
    } T;                                                                                                               \
    EDDY_DESCRIBE_(T, EDDY_KIND_OPTION, .item = EDDY_TYPE(Item))

#define EDDY_LIST(T, Item) EDDY_SEQUENCE_(T, EDDY_KIND_LIST, Item)

// A list of T_entry, each with a `key` and a `value`.
#define EDDY_MAP(T, Item)                                                                                              \
    EDDY_STRUCT(T##_entry, (eddy_string, key), (Item, value));                                                         \
    EDDY_SEQUENCE_(T, EDDY_KIND_MAP, T##_entry)

#define EDDY_TYPE(T) (&eddy_type_##T)

// The rest serves the macros above.

typedef enum {
    EDDY_KIND_FIXED,
    EDDY_KIND_UNSIGNED,
    EDDY_KIND_SIGNED,
    EDDY_KIND_STRING,
    EDDY_KIND_STRUCT,
    EDDY_KIND_ENUM,
    EDDY_KIND_OPTION,
    EDDY_KIND_LIST,
    EDDY_KIND_MAP,
    EDDY_KIND_DECIMAL,
} eddy_kind;

typedef struct eddy_type eddy_type;

typedef struct {
    const char *name;
    const eddy_type *type;
    size_t offset;
    const void *initial;
    const eddy_type *initial_type;
    const char *rename;
} eddy_field;

struct eddy_type {
    const char *name;
    eddy_kind kind;
    size_t size;
    // A struct's fields or an enum's variants, ended by one with no name.
    const eddy_field *fields;
    const eddy_type *item;
    uint8_t precision, scale;
};

extern const eddy_type eddy_type_bool, eddy_type_uint8_t, eddy_type_uint16_t, eddy_type_uint32_t, eddy_type_uint64_t,
    eddy_type_int8_t, eddy_type_int16_t, eddy_type_int32_t, eddy_type_int64_t, eddy_type_float, eddy_type_double,
    eddy_type_eddy_string, eddy_type_eddy_bytes, eddy_type_eddy_json, eddy_type_eddy_timestamp, eddy_type_eddy_date;

// Weak, so that a type declared in a header has one address in all files.
#define EDDY_DESCRIBE_(T, type_kind, ...)                                                                              \
    __attribute__((weak))                                                                                              \
    const eddy_type eddy_type_##T = {.name = #T, .kind = type_kind, .size = sizeof(T), __VA_ARGS__}

#define EDDY_SEQUENCE_(T, type_kind, Item)                                                                             \
    typedef struct {                                                                                                   \
        Item *items;                                                                                                   \
        size_t len;                                                                                                    \
    } T;                                                                                                               \
    EDDY_DESCRIBE_(T, type_kind, .item = EDDY_TYPE(Item))

#define EDDY_UNPACK_(...) __VA_ARGS__
#define EDDY_APPLY_(macro, ...) macro(__VA_ARGS__)
#define EDDY_MEMBER_(T, field) EDDY_APPLY_(EDDY_MEMBER_OF_, EDDY_UNPACK_ field)
#define EDDY_MEMBER_OF_(Type, member, ...) Type member;
#define EDDY_FIELD_(T, field) EDDY_APPLY_(EDDY_FIELD_OF_, T, EDDY_UNPACK_ field)
#define EDDY_FIELD_OF_(T, Type, member, ...)                                                                           \
    {.name = #member, .type = EDDY_TYPE(Type), .offset = offsetof(T, member), __VA_ARGS__},
#define EDDY_CONSTANT_(T, variant) T##_##variant,
#define EDDY_VARIANT_(T, variant) {.name = #variant},

// Expands macro(T, item) for each item, up to about 300, by rescanning.
#define EDDY_EACH_(macro, T, ...) __VA_OPT__(EDDY_SCAN4_(EDDY_STEP_(macro, T, __VA_ARGS__)))
#define EDDY_STEP_(macro, T, item, ...) macro(T, item) __VA_OPT__(EDDY_AGAIN_ EDDY_PARENS_(macro, T, __VA_ARGS__))
#define EDDY_AGAIN_() EDDY_STEP_
#define EDDY_PARENS_ ()
#define EDDY_SCAN4_(...) EDDY_SCAN3_(EDDY_SCAN3_(EDDY_SCAN3_(EDDY_SCAN3_(__VA_ARGS__))))
#define EDDY_SCAN3_(...) EDDY_SCAN2_(EDDY_SCAN2_(EDDY_SCAN2_(EDDY_SCAN2_(__VA_ARGS__))))
#define EDDY_SCAN2_(...) EDDY_SCAN1_(EDDY_SCAN1_(EDDY_SCAN1_(EDDY_SCAN1_(__VA_ARGS__))))
#define EDDY_SCAN1_(...) EDDY_SCAN0_(EDDY_SCAN0_(EDDY_SCAN0_(EDDY_SCAN0_(__VA_ARGS__))))
#define EDDY_SCAN0_(...) __VA_ARGS__
